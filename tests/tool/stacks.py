"""For tests that edit trees and look at stacks."""

import os

from fakes import NUMBERS, git, write

from torchfork.config.series import Series

INIT = "torch/__init__.py"
OTHER = "torch/other.py"


def state(stack, folders=("patches", "overlay")):
    """Every file of a stack, with its mode and its bytes."""
    return {
        path.relative_to(stack).as_posix(): (
            os.readlink(path) if path.is_symlink() else (path.stat().st_mode, path.read_bytes())
        )
        for folder in folders
        for path in (stack / folder).rglob("*")
        if not path.is_dir()
    }


def listed(stack):
    return [patch.name for patch in Series.load(stack / "patches/series.yaml").patches]


def subjects(tree):
    return git(tree, "log", "--format=%s").splitlines()


def commit(tree, message, contents):
    write(tree, contents)
    git(tree, "add", "--all")
    # With the author, second and file of a patch, it would pass for that patch, reworded.
    git(tree, "commit", "-m", message, "--date=2020-02-02T02:02:02Z")


def restack(tree, start, *steps):
    """Do what `git rebase -i` does. A step is a commit to pick, or files or options to amend."""
    steps = [git(tree, "rev-parse", s).strip() if isinstance(s, str) else s for s in steps]
    git(tree, "reset", "--hard", start)
    for step in steps:
        if isinstance(step, str):
            git(tree, "cherry-pick", "--allow-empty", step)
            continue
        write(tree, step if isinstance(step, dict) else {})
        git(tree, "add", "--all")
        git(tree, "commit", "--amend", "--no-edit", *(step if isinstance(step, list) else []))


def make_old_fork(folder):
    """A repository whose branch `mine` has three commits on the tag `start`."""
    old = folder / "old fork"
    old.mkdir()
    git(old, "init", "--initial-branch=mine")
    stock = {INIT: NUMBERS, OTHER: "other = 1\n", "c10/A.cpp": "a\r\n", "version.txt": "1.7.0a0\n"}
    commit(old, "Upstream", stock)
    git(old, "tag", "start")
    commit(old, "Change both", {OTHER: "other = 2\n", "c10/A.cpp": "b\r\n", "torch/mine.py": "1\n"})
    commit(old, "Only new files", {"torch/mine.py": "2\n", "torch/data.bin": b"\0\xff"})
    commit(old, "Change both", {OTHER: "other = 3\n"})
    return old
