"""`matrix`, on miniature wheels."""

import json

import pytest
from fakes import NUMBERS, write
from histories import release_commit, release_wheels
from miniature import select_tests

DTR_TESTS = """\
import pytest, torch
def test_patched(): assert torch.n3 == 33
def test_stock(): assert torch.n15 == 15
def test_skipped(): pytest.skip()
def test_unwanted(): assert False
"""


@pytest.fixture
def matrix(fork):
    select_tests(fork)
    return lambda *arguments, status: fork.run("matrix", *arguments, base=False, status=status)


def test_it_goes_on_after_failures_and_counts_tests(fork, matrix, library, tmp_path):
    releases = {
        "2.0.0": {"torch/__init__.py": NUMBERS.replace("n3 = 3", "n3 = -3")},
        "3.0.0": {"torch/__init__.py": NUMBERS.replace("n15 = 15", "n15 = 0")},
    }
    release_wheels(tmp_path / "index", library, releases)
    databases = "import torch\ndef test_four(): assert torch.n4 == 4\n"
    tests = {"tests/dtr/test_it.py": DTR_TESTS, "ci/upstream/test_databases.py": databases}
    write(fork.root, tests)

    reports = ("--markdown=out/m.md", "--json=out/m.json")
    output = matrix("--clean", *reports, "-k", "not unwanted", status=1)
    assert "2 of 2 pins failed" in output
    assert "FAILED: 1 failed, 1 passed, 1 skipped (" in output
    conflicting, failing = json.loads((fork.root / "out/m.json").read_text())["pins"]
    assert not conflicting["steps"]["rebase"]["passed"] and conflicting["steps"]["build"] is None
    assert "first.patch does not apply" in (fork.root / conflicting["log"]).read_text()
    assert (failing["commit"], failing["passed"]) == (release_commit("3.0.0"), False)
    assert failing["steps"]["upstream"]["tests"] == {"failed": 0, "passed": 1, "skipped": 0}
    assert (fork.root / "out/m.md").read_text().splitlines()[2].count("not run") == 3

    assert not list(fork.root.glob(".work/pins/*/env-*"))
    assert not list(fork.root.glob(".work/cache/unpacked/torch-*"))
    output = matrix("--pin=3.0.0", "--only=dtr", "-k", "patched", status=0)
    assert "ok: 1 passed (" in output and "v2.0.0" not in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--pin=v2.0.0,v3.0.1"], "has no pin 'v3.0.1'"),
        (["--selection=quack"], "quack"),
        (["--only=upstream", "--full"], "do not take --full"),
        (["--profile=cpu"], "Add --route source"),
    ],
)
def test_a_mistake_is_said_before_any_pin_runs(fork, matrix, arguments, cause):
    assert cause in matrix(*arguments, status=1)
    assert not (fork.root / ".work/matrix").exists()
