"""The runtime's folders include in one direction, and names of operators stand in one file."""

import re
from pathlib import Path

import pytest

RUNTIME = Path(__file__).parents[2] / "overlay/torch/csrc/dtr"
LAYERS = (
    "support",
    "core",
    "operators",
    "storage",
    "replay",
    "runtime",
    "dispatch",
    "allocator",
    "observers",
    "python",
)
SOURCES = {
    path.relative_to(RUNTIME): re.sub(r"//.*", "", path.read_text())
    for path in RUNTIME.rglob("*")
    if path.suffix in (".h", ".cpp")
}


def matching(pattern, layers=LAYERS):
    return [
        str(path)
        for path, text in SOURCES.items()
        if path.parts[0] in layers and re.search(pattern, text)
    ]


def test_every_source_is_in_a_layer():
    assert {path.parts[0] for path in SOURCES} == set(LAYERS)


@pytest.mark.parametrize("index", range(len(LAYERS) - 1), ids=LAYERS.__getitem__)
def test_a_layer_includes_only_from_those_before_it(index):
    later = "|".join(LAYERS[index + 1 :])
    assert matching(rf"#include\s*(\"|<torch/csrc/dtr/({later})/)", [LAYERS[index]]) == []


def test_the_core_knows_nothing_of_torch():
    assert matching(r"#include <(ATen|c10|torch/(?!csrc/dtr/))", ["core"]) == []


def test_only_the_bindings_reach_for_the_one_runtime():
    assert matching(r"\bruntime\(\)", ["python"])
    assert matching(r"\bruntime\(\)", LAYERS[:-1]) == []


def test_each_list_of_operators_is_used_and_no_other_name_is():
    data = (RUNTIME.parents[1] / "dtr/operators.ini").read_text().partition("[lists]")[2]
    titles = re.findall(r"(?m)^(\w+) =", data)
    assert len(titles) > 20
    assert [title for title in titles if not matching(f'"{title}"')] == []
    assert matching('"aten::') == []
