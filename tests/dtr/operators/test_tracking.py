"""`track` says how DTR treats an operator without building it. Here the built runtime answers."""

from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import torch
import torchgen

from torchfork.tasks.track.runtime import Handling, Runtime
from torchfork.tasks.track.schemas import parse_operators

OVERLAY = Path(__file__).parents[3] / "overlay"
INTERCEPTED = (Handling.REPLAYED, Handling.RACING, Handling.KEPT, Handling.QUERY)


@pytest.fixture(scope="module")
def operators():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    declared = parse_operators(path.read_text())
    unbuilt = set() if torch.backends.cuda.is_built() else {"CUDA"}
    return {name: replace(each, keys=each.keys - unbuilt) for name, each in declared.items()}


@pytest.fixture(scope="module")
def runtime():
    return Runtime.read(
        {str(p.relative_to(OVERLAY)): p.read_text() for p in OVERLAY.rglob("*.ini")}
    )


def kernel_at_our_key(name, key):
    for line in torch._C._dispatch_dump(f"aten::{name}").splitlines():
        if line.startswith(f"{key}:"):
            return "ours" if "torch.dtr" in line else "upstream's"
    return None


def test_it_knows_which_operators_get_our_kernel(operators, runtime):
    with torch.dtr.budget("1GiB"):
        torch.ones(1)
    titles = [title for title in runtime.lists if title.startswith("raw_")]
    titles += ["length_readers", "detaches", "asynchronous"]
    special = [entry for title in titles for entry in runtime.lists[title]]
    found, expected = {}, {}
    for name, operator in operators.items():
        is_ours = runtime.handling(operator) in INTERCEPTED
        if not is_ours and any(
            entry == name or fnmatchcase(operator.base, entry) for entry in special
        ):
            continue  # these have kernels of other kinds
        found[name] = kernel_at_our_key(name, runtime.key)
        expected[name] = "upstream's" if operator.is_factory else "ours" if is_ours else None
    assert len(found) > 2000
    assert found == expected


def test_it_reads_the_writes_and_the_tags_as_the_dispatcher_does(operators):
    for name, operator in operators.items():
        overload = getattr(
            getattr(torch.ops.aten, operator.base), name.partition(".")[2] or "default"
        )
        arguments = overload._schema.arguments
        assert [a.name for a in operator.arguments] == [a.name for a in arguments], name
        written = tuple(a.name for a in arguments if a.alias_info and a.alias_info.is_write)
        assert operator.writes == written, name
        assert operator.is_seeded == (torch.Tag.nondeterministic_seeded in overload.tags), name


CALLS = {
    "sin": torch.sin,
    "native_dropout": lambda x: torch.native_dropout(x, 0.5, True)[0],
    "_foreach_sin": lambda x: torch._foreach_sin([x])[0],
    "_foreach_sin_": lambda x: (torch._foreach_sin_([x]), x)[1],
    "empty_like": torch.empty_like,
    "linalg_lstsq": lambda x: torch.linalg.lstsq(x, x).solution,
}


@pytest.mark.parametrize("name", CALLS)
def test_it_knows_what_is_replayed_and_what_is_kept(operators, runtime, name):
    with torch.dtr.budget("1GiB"):
        result = CALLS[name](torch.rand(256, 256).cos())
        is_evicted = torch.dtr.evict(result)
        result.sum()
    assert bool(torch.dtr.stats().rematerializations) == is_evicted
    assert runtime.handling(operators[name]) is (Handling.REPLAYED if is_evicted else Handling.KEPT)
