"""What `build` does around the operator generator, which the DTR suite tests with real torchgen."""

import json
import zipfile

import pytest
from fakes import torch_wheel, write

from torchfork.upstream import layout
from torchfork.util import process

NATIVE, DERIVATIVES = layout.OPERATOR_YAML
ENTRIES = "".join(f"- func: {name}()\n  variants: function\n\n\n\n" for name in ("add", "mul"))
LISTS = 'COMPLEX = {\n    "add",\n}\n'


@pytest.fixture
def generator(fork, library, monkeypatch):
    """Stands in for the generator. The patch add.patch changes add, and mul.patch mul."""

    class Generator:
        report = {"unbound": [], "formulas": {"mul.Tensor": ["helper(grad)"]}}
        source = ""
        runs = 0

    def run(command, **options):
        if "torchfork.build.graft.opgen" not in command:
            return real_run(command, **options)
        Generator.runs += 1
        report = json.dumps(Generator.report)
        write(command[-1], {"report.json": report, "Operators.cpp": Generator.source})

    real_run = process.run
    monkeypatch.setattr(process, "run", run)
    stock = {NATIVE: ENTRIES, DERIVATIVES: "[]\n", layout.OPERATOR_LISTS: LISTS}
    packaged = {layout.wheel_path(path): text for path, text in stock.items()}
    fork.base = torch_wheel(fork.base.parent, library, **packaged)
    text = ENTRIES
    for name in ("add", "mul"):
        before, text = text, text.replace(f"{name}()\n", f"{name}()\n  tags: new\n")
        fork.add_patch(f"{name}.patch", {NATIVE: before}, {NATIVE: text})
    return Generator


def test_generated_code_and_patched_yaml_go_into_the_wheel(fork, generator):
    generator.source = '[[gnu::used]] const char mark[] = "generated mark";'
    fork.run("build")
    with zipfile.ZipFile(fork.wheel) as archive:
        assert archive.read(layout.wheel_path(NATIVE)).count(b"tags: new") == 2
        (module,) = (name for name in archive.namelist() if name.startswith(layout.EXTENSION))
        assert b"generated mark" in archive.read(module)

    fork.run("build")
    assert generator.runs == 1
    write(fork.tree, {DERIVATIVES: "[ ]\n"})
    fork.run("build")
    assert generator.runs == 2


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"refused": [["mul", "why"]]}, "\n  mul.patch: mul: why"),
        (
            {"error": "no schema add(Tensor)"},
            "error: add.patch: torchgen rejects an entry.\nno",
        ),
        ({"error": f'bad indent in "{NATIVE}", line 8'}, "error: mul.patch: torchgen"),
        ({"error": "obscure"}, "error: add.patch, mul.patch: torchgen"),
    ],
)
def test_a_complaint_names_the_patch(fork, generator, report, message):
    generator.report = report
    assert message in fork.run("build", status=1)
    assert not (fork.root / "dist").exists()


def test_a_complaint_names_an_edit_in_the_tree(fork, generator):
    generator.report = {"refused": [["div", "why"]]}
    fork.run("rebase")
    write(fork.tree, {DERIVATIVES: "- name: div()\n"})
    assert "an edit in the tree: div: why" in fork.run("build", status=1)


def test_a_helper_that_is_not_exported_names_its_entry(fork, generator):
    generator.source = "namespace torch { void helper(); } void use() { torch::helper(); }"
    assert "the derivative of mul.Tensor calls helper" in fork.run("build", status=1)


@pytest.mark.parametrize(("line", "status"), [('"mul",', 0), ('"div",', 1), ("*OTHERS,", 1)])
def test_the_generator_may_only_list_more_of_the_generated(fork, generator, line, status):
    path = layout.OPERATOR_LISTS
    fork.add_patch("list.patch", {path: LISTS}, {path: LISTS.replace("}", f"    {line}\n}}")})
    assert (f"list.patch: {path}" in fork.run("build", status=status)) == bool(status)


def test_an_absorbed_change_needs_a_probe(fork):
    with (fork.root / "patches/series.yaml").open("a") as series:
        series.write("absorbed:\n  - {name: n, upstream: u, probe: 'tests/dtr/t.py::test_n'}\n")
    assert "series.yaml:6: there is no test test_n" in fork.run("rebase", status=1)

    write(fork.root, {"tests/dtr/t.py": "def test_n(): ...\n"})
    assert "absorbed   n (u)" in fork.run("build")
    with zipfile.ZipFile(fork.wheel) as archive:
        assert json.loads(archive.read(layout.MANIFEST))["absorbed"][0]["name"] == "n"
