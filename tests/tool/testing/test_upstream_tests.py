"""Upstream's tests on a graft: only differences from the stock wheel count."""

import sys
from xml.etree import ElementTree

import pytest
from fakes import write
from miniature import REAL, pin_archive, select_tests

from torchfork.config.selections import Selections
from torchfork.testing.upstream_tests.runner import Job, Runner, Shard
from torchfork.util.interpreter import Interpreter

# The fork's one patch turns n3 from 3 into 33.
MIXED = """\
import os, pathlib, signal, pytest, torch
def test_crashes_with_the_stack(): torch.n3 == 3 or os.kill(os.getpid(), signal.SIGKILL)
def test_fine(): pass
def test_fails_with_the_stack(): assert torch.n3 == 3, "<wrong> \\x00"
def test_always_fails(): assert False
def test_fails_once():
    mark = pathlib.Path("mark")
    assert mark.exists() or mark.touch()
def test_skipped(): pytest.skip()
"""


def test_the_three_verdicts(fork, tmp_path):
    tests = {
        "test/test_mixed.py": MIXED,
        "test/test_import.py": "import torch\nassert torch.n3 == 3\n",
        "test/conftest.py": "raise RuntimeError('for another pytest')\n",
    }
    pin_archive(fork, tests)
    select_tests(fork)
    output = fork.run("test", "--only=upstream", "--junit", tmp_path / "junit.xml", status=1)
    for line in ("1 passed", "1 skipped", "1 flaky", "1 broken upstream", "3 broken by the stack"):
        assert f" {line}\n" in output

    cases = ElementTree.parse(tmp_path / "junit.xml").findall("*/testcase")
    notes = {c.get("name"): (n.tag, n.get("message", "").split(":")[0]) for c in cases for n in c}
    assert len(cases) == 7
    assert notes == {
        "test_crashes_with_the_stack": ("failure", "broken by the stack"),
        "test_fails_with_the_stack": ("failure", "broken by the stack"),
        "test_import.py": ("failure", "broken by the stack"),
        "test_always_fails": ("skipped", "broken upstream"),
        "test_fails_once": ("skipped", "flaky"),
        "test_skipped": ("skipped", ""),
    }
    # The baseline was made of hard links to this environment, and must not have changed it.
    (site,) = fork.root.glob(".work/pins/v2.0.0/env-*/lib/*/site-packages")
    assert "n3 = 33" in (site / "torch/__init__.py").read_text()
    assert "torch/dtr/_C" in next(site.glob("torch-*/RECORD")).read_text()


def test_with_only_a_wheel_the_databases_run(fork):
    select_tests(fork)
    write(fork.root, {"ci/upstream/test_databases.py": "def test_always_fails(): assert False\n"})
    output = fork.run("test", "--only=upstream")
    assert "only the databases that the wheel ships" in output and " 1 broken upstream" in output

    write(fork.root, {"ci/upstream/test_databases.py": ""})
    output = fork.run("test", "--only=upstream", status=1)
    assert "none of upstream's tests was collected" in output and "without the stack" not in output


@pytest.fixture(scope="module")
def python():
    return Interpreter.probe(sys.executable)


def test_a_hang_or_an_exit_loses_one_test(tmp_path, python):
    source = (
        "import os, signal, time\n"
        "def test_hangs(): signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(600)\n"
        "def test_exits(): os._exit(0)\n"
        "def test_after(): pass\n"
    )
    write(tmp_path, {"test_a.py": source})
    results = Runner(tmp_path, time_limit=1, workers=1).run(python, [Job("test_a.py")])
    assert [result.outcome for result in results.values()] == ["failed", "failed", "passed"]
    assert results["test_a.py::test_hangs"].detail.endswith("stopped after 1 s")


def test_pytest_adds_no_handler_to_a_logger(tmp_path, python):
    source = (
        "import logging\n"
        "own = logging.getLogger('own')\n"
        "own.propagate = False\n"
        "def test_handlers(): assert own.handlers == logging.root.handlers == []\n"
    )
    write(tmp_path, {"test_a.py": source})
    results = Runner(tmp_path, time_limit=60, workers=1).run(python, [Job("test_a.py")])
    assert [result.outcome for result in results.values()] == ["passed"]


def test_shards_divide_the_sample(tmp_path, python):
    write(tmp_path, {"test_a.py": "".join(f"def test_{n}(): pass\n" for n in range(60))})
    runner = Runner(tmp_path, time_limit=60, workers=1)
    whole, first, second = (
        runner.run(python, [Job("test_a.py", 2, Shard.parse(shard))]).keys()
        for shard in ("1/1", "1/2", "2/2")
    )
    assert 20 < len(whole) < 40
    assert first and second and first | second == whole and not first & second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shard=0/2"], "K from 1 to N"),
        (["--selection=quik"], "Did you mean 'quick'?"),
        (["--time-limit=0"], "positive number"),
        (["-k", "x"], "do not take -k x"),
    ],
)
def test_bad_options_are_said_before_the_build(fork, options, message):
    select_tests(fork)
    assert message in fork.run("test", "--only=upstream", *options, status=1)
    assert not fork.tree.exists()


def test_the_projects_selections(tmp_path):
    path = REAL / "ci/upstream/selections.yaml"
    write(tmp_path, dict.fromkeys(["test_a.py", "nn/test_b.py", "nn/c.py", "cpp/test_d.py"], ""))
    assert Selections.load(path).named("all").files(tmp_path) == {"test_a.py": 1, "nn/test_b.py": 1}
    with pytest.raises(Exception, match="lists test_torch.py, which upstream's test/ lacks"):
        Selections.load(path).named(None).files(tmp_path)
