"""Nothing is lost when a run is killed, or when two run at once. The processes are real."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fakes import NUMBERS, git, write
from stacks import INIT, OTHER, commit, listed, make_old_fork, restack, state

import torchfork
from torchfork.cli.main import main

HEADER = "torch/csrc/dtr/Answer.h"
DRAFT = {"torch/draft.txt": "not committed\n"}


def is_a_write(event, arguments):
    """Whether a step is about to change the stack or the tree, as opposed to a scratch copy."""
    if event == "subprocess.Popen":
        words = arguments[1]
        return "update-ref" in words or "--replace" in words or "-u" in words
    if event in ("os.rename", "os.remove"):
        path = str(arguments[event == "os.rename"])
        return "$fork/" in path and "-staging" not in path and not path.endswith(".partial")
    return event == "ctypes.dlsym"


def run_killed(arguments, point):
    """Run a command that gets SIGKILL before its write number `point`. False if it had no more."""
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            writes = itertools.count()

            def count(event, arguments):
                if is_a_write(event, arguments) and next(writes) == point:
                    os.killpg(0, signal.SIGKILL)

            sys.addaudithook(count)
            os._exit(main(list(map(str, arguments))))
        finally:
            os._exit(70)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def kill_everywhere(fork, monkeypatch, arguments, result):
    """At each point: patches/ is the old or the new, and the same command then gives `result()`."""
    saved = shutil.copytree(fork.root, fork.root.with_name("saved"))
    old = state(fork.root, ["patches"])
    fork.run(*arguments, base=False)
    new, expected = state(fork.root, ["patches"]), result()
    for point in itertools.count():
        shutil.rmtree(fork.root)
        monkeypatch.chdir(shutil.copytree(saved, fork.root))
        if not run_killed(arguments, point):
            return point
        assert state(fork.root, ["patches"]) in (old, new), point
        fork.run(*arguments, base=False)
        assert result() == expected, point


def everything(fork):
    """The stack, and the tree's commits, files and uncommitted work."""
    revisions = git(fork.tree, "rev-parse", "HEAD", "stack")
    status = git(fork.tree, "status", "--porcelain")
    return state(fork.root), revisions, status, state(fork.tree, ["torch"])


def edit_the_tree(fork):
    fork.patch_numbers("dropped.patch", "n15 = 15", "n15 = 0")
    fork.run("rebase")
    restack(fork.tree, "upstream", "HEAD~2", {"torch/utils/cpp_extension.py": "\n"}, "HEAD")
    commit(fork.tree, "Mine", {OTHER: "other = 2\n", HEADER: "// new\n", "torch/new.py": ""})
    write(fork.tree, DRAFT)


def edit_the_stack(fork):
    fork.run("rebase")
    commit(fork.tree, "Mine", {OTHER: "other = 2\n"})
    write(fork.tree, DRAFT)
    write(fork.root / "overlay", {HEADER: "// new\n", "torch/dtr/new.py": "new\n"})
    (fork.root / "overlay/torch/dtr/py.typed").unlink()
    fork.patch_numbers("second.patch", "n15 = 15", "n15 = 0")


def test_a_killed_export(fork, monkeypatch):
    edit_the_tree(fork)
    command = ["export", "--base", fork.base]
    assert kill_everywhere(fork, monkeypatch, command, lambda: everything(fork)) >= 8
    assert listed(fork.root) == ["first.patch", "mine.patch"]


def test_a_killed_import(fork, monkeypatch, tmp_path):
    command = ["import", make_old_fork(tmp_path), "--since", "start"]
    assert kill_everywhere(fork, monkeypatch, command, lambda: state(fork.root)) >= 3
    assert len(listed(fork.root)) == 3


@pytest.mark.parametrize("is_first", [True, False])
def test_a_killed_rebase(fork, monkeypatch, is_first):
    if not is_first:
        edit_the_stack(fork)
    command = ["rebase", "--base", fork.base]
    assert kill_everywhere(fork, monkeypatch, command, lambda: everything(fork)) >= 5


def test_git_killed_while_it_writes_the_files(fork):
    edit_the_stack(fork)
    # git runs this filter when it comes to that file, and holds the lock of the index.
    git(fork.tree, "config", "filter.kill.smudge", "kill -9 0")
    write(fork.tree, {".git/info/attributes": "* -text\nAnswer.h filter=kill\n"})
    assert run_killed(["rebase", "--base", fork.base], point=-1)
    assert (fork.tree / ".git/index.lock").exists() and not (fork.tree / HEADER).exists()
    (fork.tree / INIT).write_text(NUMBERS[:9])  # as if cut short
    git(fork.tree, "config", "--unset", "filter.kill.smudge")

    fork.run("rebase")
    assert git(fork.tree, "status", "--porcelain") == "?? torch/draft.txt\n"
    assert (fork.tree / HEADER).read_text() == "// new\n"
    assert "n15 = 0" in (fork.tree / INIT).read_text()


def test_runs_at_once(fork, monkeypatch):
    edit_the_tree(fork)
    saved = shutil.copytree(fork.root, fork.root.with_name("saved"))
    fork.run("export")
    expected = everything(fork)
    shutil.rmtree(fork.root)
    monkeypatch.chdir(shutil.copytree(saved, fork.root))

    monkeypatch.setenv("PYTHONPATH", str(Path(torchfork.__file__).parents[1]))
    runs = [
        subprocess.Popen([sys.executable, "-m", "torchfork", name, "--base", fork.base])
        for name in ("export", "rebase", "export", "rebase")
    ]
    assert [run.wait() for run in runs] == [0, 0, 0, 0]
    assert everything(fork) == expected
