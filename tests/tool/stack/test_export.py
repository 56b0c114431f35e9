"""`export`: from the tree's commits back to patches/ and overlay/."""

import os
import shutil
from pathlib import Path

import pytest
from fakes import NUMBERS, OTHER_COMMIT, git, torch_wheel, write
from stacks import INIT, OTHER, commit, listed, restack, state, subjects

from torchfork.stack import draft
from torchfork.stack.export.change import relist
from torchfork.util.errors import ConfigError
from torchfork.util.yamledit import Editor

HEADER = "torch/csrc/dtr/Answer.h"
PATCHED = NUMBERS.replace("n3 = 3", "n3 = 33")
SETTINGS = """\
[core]
autocrlf = true
quotePath = false
abbrev = 4
[diff]
noprefix = true
context = 9
algorithm = patience
renames = copies
suppressBlankEmpty = true
[format]
signOff = true
thread = true
subjectPrefix = MINE
headers = "X-Mine: 1"
[log]
showSignature = true
"""


def assert_round_trip(fork, files):
    """A tree made afresh from the stack has the files `files`, and nothing to export."""
    shutil.rmtree(fork.tree)
    fork.run("rebase")
    assert git(fork.tree, "rev-parse", "HEAD^{tree}") == files
    assert "Nothing to export" in fork.run("export", "--check")


def export(fork):
    files = git(fork.tree, "rev-parse", "HEAD^{tree}")
    output = fork.run("export")
    assert git(fork.tree, "rev-parse", "HEAD") == git(fork.tree, "rev-parse", "stack")
    assert_round_trip(fork, files)
    return output


def add_partly_unchecked(fork):
    before = {"c10/Core.cpp": "old\n", OTHER: "other = 1\n"}
    after = {"c10/Core.cpp": "new\n", "c10/Added.h": "added\n", OTHER: "other = 2\n"}
    fork.add_patch("core.patch", before, after)
    return fork.root / "patches/core.patch"


def test_without_edits_no_byte_changes_on_any_pin(fork, library, tmp_path):
    add_partly_unchecked(fork)
    fork.patch_numbers("old.patch", "n15 = 15", "n15 = 0", extra="versions: '<3'")
    fork.patch_numbers("new.patch", "n15 = 15", "n15 = 1", extra="versions: '>=3'")
    moved = {INIT: NUMBERS.replace("n9 = 9", "n9 = 9\n# the rest moves down"), OTHER: "other = 2\n"}
    newer = torch_wheel(tmp_path / "newer", library, "3.0.0+cpu", OTHER_COMMIT, **moved)
    before = state(fork.root)
    for pin, base in {"v2.0.0": fork.base, "v3.0.0": newer}.items():
        fork.base = base
        fork.run("rebase")
        assert "Nothing to export" in fork.run("export")
        # Commits that are made anew, with the same content, are no edit either.
        git(fork.root / ".work/pins" / pin / "tree", "rebase", "--force-rebase", "upstream")
        assert "Nothing to export" in fork.run("export")
    assert state(fork.root) == before


def test_a_new_commit_is_split_into_a_patch_and_the_overlay(fork):
    fork.run("rebase")
    commit(fork.tree, "Tune: the other one\n\nBecause.", {OTHER: "other = 2\n"})
    options = ["--zero-commit", "--full-index", "--no-signature", "--no-stat", "-k"]
    by_git = git(fork.tree, "format-patch", "--stdout", "-1", *options)
    write(fork.tree, {"torch/dtr/new.py": "new\n", HEADER: "// edited\n"})
    git(fork.tree, "rm", "torch/dtr/py.typed")
    git(fork.tree, "add", "--all")
    git(fork.tree, "commit", "--amend", "--no-edit")

    before = state(fork.root)
    assert "add        patches/tune-the-other-one.patch" in fork.run("export", "--check", status=1)
    assert state(fork.root) == before
    export(fork)
    assert (fork.root / "patches/tune-the-other-one.patch").read_text() == by_git
    assert listed(fork.root) == ["first.patch", "tune-the-other-one.patch"]
    assert (fork.root / "overlay/torch/dtr/new.py").read_text() == "new\n"
    assert (fork.root / "overlay" / HEADER).read_text() == "// edited\n"
    assert not (fork.root / "overlay/torch/dtr/py.typed").exists()


def test_git_settings_of_the_user_change_no_byte(fork, tmp_path, monkeypatch):
    fork.run("rebase")
    commit(fork.tree, "Mine", {INIT: PATCHED.replace("n9 = 9", "\nn9 = 0"), "torch/é.py": "a\r\n"})
    twin = shutil.copytree(fork.root, tmp_path / "twin")
    fork.run("export")

    write(tmp_path, {"gitconfig": SETTINGS})
    with (twin / fork.tree.relative_to(fork.root) / ".git/config").open("a") as local:
        local.write(SETTINGS)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_DIFF_OPTS", "--unified=0")
    monkeypatch.chdir(twin)
    fork.run("export")
    assert state(twin) == state(fork.root)


def test_odd_files_survive(fork, library, tmp_path):
    names = ["sp ace", "é✓", 'quo"te', "back\\slash", "new\nline", "tab\t", "-dash", "[a]*", ":c"]
    stock = {f"torch/{name}.py": f"{name!r}\n" for name in names}
    stock |= {"torch/crlf.py": "a\r\nb\r\n", "torch/blob.py": b"\0\1", "torch/link.py": "file\n"}
    fork.base = torch_wheel(tmp_path / "odd", library, **stock)
    fork.run("rebase")
    tree = fork.tree
    write(tree, {f"torch/{name}.py": "edited, with no end of line" for name in names})
    write(tree, {f"{name}/{name}": name for name in names})
    write(tree, {os.fsdecode(b"torch/latin\xe9"): b"\xe9\n", "torch/empty.txt": ""})
    write(tree, {"torch/crlf.py": "a\r\nc \r\nd\r", "torch/blob.py": bytes(range(256))})
    write(tree, {"torch/new.bin": b"\0\r\n\xff", "torch/new.bat": "a\r\n", "torch/run": "#!\n"})
    write(tree, {"torch/kept.so": b"\0", "torch/.gitignore": "*.bin\n"})
    (tree / OTHER).rename(tree / "torch/re named é.py")
    (tree / "torch/link.py").unlink()
    for link in ("torch/link.py", "torch/new-link"):
        (tree / link).symlink_to("crlf.py")
    for program in (INIT, "torch/run"):
        (tree / program).chmod(0o755)
    git(tree, "add", "--all", "--force")
    message = "[odd] Zoë's\n\nFrom: nobody\n---\ndiff --git a/x b/x\nThe end."
    git(tree, "commit", "-m", message, "--author", "Zoë O'Neil, Jr <zoe@example.com>")

    export(fork)
    assert git(tree, "log", "-1", "--format=%an: %s", "HEAD^") == "Zoë O'Neil, Jr: [odd] Zoë's\n"
    assert "The end." in git(tree, "log", "-1", "HEAD^")
    assert (fork.root / "overlay/torch/new.bat").read_bytes() == b"a\r\n"
    assert not (fork.root / "overlay/torch/re named é.py").exists()

    # Amending takes the patch apart, and puts it together again.
    patch = (fork.root / "patches/odd-zo-s.patch").read_bytes()
    restack(tree, "HEAD~2", "HEAD^", {"torch/utils/cpp_extension.py": "\n"}, "HEAD")
    export(fork)
    assert set(patch.split(b"diff --git")) < set(
        (fork.root / "patches/odd-zo-s.patch").read_bytes().split(b"diff --git")
    )


@pytest.mark.parametrize("rewording", [[], ["-m", "Quite another message"]])
def test_an_amended_commit_keeps_its_file_and_the_part_that_the_tree_lacks(fork, rewording):
    patch = add_partly_unchecked(fork)
    fork.run("rebase")
    before = state(fork.root)
    restack(fork.tree, "HEAD~2", "HEAD^", {OTHER: "other = 3\n"}, rewording, "HEAD")
    export(fork)

    assert {name for name, _ in before.items() ^ state(fork.root).items()} == {"patches/core.patch"}
    text = patch.read_text()
    assert all(line in text for line in ("-old\n+new\n", "+added\n", "+other = 3\n"))
    assert "other = 2" not in text and "Torchfork-patch" not in text


def test_dropping_spares_what_the_tree_does_not_show(fork):
    patch = add_partly_unchecked(fork)
    fork.add_patch("unseen.patch", {"setup.py": "old\n"}, {"setup.py": "new\n"})
    fork.patch_numbers("later.patch", "n15 = 15", "n15 = 0", extra="versions: '>=3'")
    fork.run("rebase")
    before = state(fork.root)
    restack(fork.tree, "upstream", "HEAD")

    assert "core.patch stays" in export(fork)
    assert listed(fork.root) == ["core.patch", "unseen.patch", "later.patch"]
    assert "-old\n+new\n" in patch.read_text() and "other" not in patch.read_text()
    for name in ("patches/unseen.patch", "patches/later.patch"):
        assert state(fork.root)[name] == before[name]


def test_a_change_that_this_pin_has_absorbed_is_not_lost(fork):
    fork.run("rebase")
    # With the older file among the tree's objects, git merges the half that is not upstream yet.
    older = PATCHED.replace("n18 = 18", "n18 = None")
    write(fork.root, {"older": older})
    git(fork.tree, "hash-object", "-w", fork.root / "older")
    fork.add_patch("two.patch", {INIT: older}, {INIT: PATCHED.replace("n10 = 10", "n10 = 0")})
    fork.run("rebase")
    before = state(fork.root)
    restack(fork.tree, "HEAD~2", "HEAD^", {INIT: PATCHED.replace("n10 = 10", "n10 = 1")}, "HEAD")
    assert "other pins may need that" in fork.run("export", status=1)
    assert state(fork.root) == before


def test_reordering_moves_entries_with_their_comments(fork):
    fork.patch_numbers("later.patch", "n15 = 15", "n15 = 0")
    fork.add_patch("other.patch", {OTHER: "other = 1\n"}, {OTHER: "other = 2\n"})
    head = "# Top\nformat: 1\nrevision: 1\npatches:  # in order\n"
    first = "  # About first\n  - file: first.patch\n    why: >\n      w\n    drop_when: 'd'\n"
    later = "  - {file: later.patch, why: w, drop_when: d, versions: '>=3'}\n"
    other = "  # About other\n  - file: other.patch  # short\n    why: w\n    drop_when: d\n"
    tail = "# The end\nabsorbed: []\n"
    write(fork.root, {"patches/series.yaml": head + first + later + other + tail})
    fork.run("rebase")
    before = state(fork.root)
    restack(fork.tree, "upstream", "HEAD^", "HEAD~2", "HEAD")
    export(fork)
    changed = {name for name, _ in before.items() ^ state(fork.root).items()}
    assert changed == {"patches/series.yaml"}
    assert (fork.root / "patches/series.yaml").read_text() == head + other + later + first + tail


@pytest.mark.parametrize(
    ("before", "order", "after"),
    [
        ("patches: []  # none\n", "n", "patches:  # none\n  - NEW"),
        ("patches: [{file: a}]\nx: 1", "an", "patches:\n  - {file: a}\n  - NEWx: 1\n"),
        ("patches:\n  # a\n  - file: a\nx: 1\n", "", "patches: []\nx: 1\n"),
        ("{patches: [{file: a}, {file: b}]}", "ba", "{patches: [{file: b}, {file: a}]}\n"),
        ("patches:\n# All\n\n- file: a\n- file: b\n", "b", "patches:\n# All\n\n- file: b\n"),
        (
            "patches:\n- file: a\n  # a\n-\n  file: b",
            "ba",
            "patches:\n-\n  file: b\n- file: a\n  # a\n",
        ),
        ("\ufeffpatches:\r\n- file: a\r\n- file: b\r\n", "b", "\ufeffpatches:\r\n- file: b\r\n"),
    ],
)
def test_the_series_as_people_write_it(before, order, after):
    new = "file: n\n    why: 'a: #b'\n    drop_when: Upstream has this change.\n"
    found = relist(Editor(Path(), before.encode()), list(order), {"n": "a: #b"})
    assert found.decode() == after.replace("NEW", new)


@pytest.mark.parametrize(
    "data",
    [
        "patches:\n- file: a\n- file: b\n".encode("utf-16"),
        b"patches:\n- file: a\n  why: &same w\n- file: b\n  why: *same\n",
    ],
)
def test_a_series_that_cannot_be_edited_as_text(data):
    with pytest.raises(ConfigError, match="cannot be edited"):
        relist(Editor(Path(), data), ["b", "a"], {})


def test_files_move_between_the_overlay_and_a_patch(fork):
    fork.run("rebase")
    git(fork.tree, "rm", OTHER)
    git(fork.tree, "commit", "-m", "Remove")
    git(fork.tree, "mv", HEADER, OTHER)
    git(fork.tree, "mv", "torch/dtr/py.typed", "torch/dtr/py.orig")
    git(fork.tree, "mv", "torch/csrc/dtr/Module.cpp", "torch/csrc/Moved.cpp")
    git(fork.tree, "commit", "-m", "Move")
    export(fork)
    assert sorted(state(fork.root, ["overlay"])) == [
        "overlay/torch/csrc/Moved.cpp",
        "overlay/torch/dtr/__init__.py",
    ]
    assert not (fork.root / "overlay/torch/csrc/dtr").exists()


def test_uncommitted_work_stays_in_the_tree(fork):
    fork.run("rebase")
    commit(fork.tree, "Mine", {OTHER: "other = 2\n"})
    write(fork.tree, {OTHER: "other = 3\n", "torch/notes.txt": "mine", HEADER: "// staged\n"})
    git(fork.tree, "add", HEADER)
    status = git(fork.tree, "status", "--porcelain")
    assert f"in the tree only: {HEADER}, torch/notes.txt, {OTHER}" in fork.run("export")
    assert git(fork.tree, "status", "--porcelain") == status
    assert (fork.tree / OTHER).read_text() == "other = 3\n"
    assert "+other = 2" in (fork.root / "patches/mine.patch").read_text()


@pytest.mark.parametrize("name", ["patches/first.patch", f"overlay/{HEADER}", "overlay/new.txt"])
def test_edits_in_the_stack_since_the_rebase_are_never_overwritten(fork, name):
    fork.run("rebase")
    amended = {INIT: PATCHED.replace("33", "34")}
    restack(fork.tree, "upstream", "HEAD^", amended, "HEAD", {HEADER: "// tree\n", "new.txt": ""})
    path = fork.root / name
    path.write_text(path.read_text().replace("Body", "Text") + "\n" if path.exists() else "mine")
    before, head = state(fork.root), git(fork.tree, "rev-parse", "HEAD")
    assert f"{name} has changed since the last rebase" in fork.run("export", status=1)
    assert (state(fork.root), git(fork.tree, "rev-parse", "HEAD")) == (before, head)


def test_edits_to_different_files_are_joined(fork):
    fork.run("rebase")
    restack(fork.tree, "upstream", "HEAD")
    commit(fork.tree, "Mine", {INIT: NUMBERS.replace("n9 = 9", "n9 = 0")})
    write(fork.root / "overlay", {HEADER: "// overlay\n"})
    fork.patch_numbers("second.patch", "n18 = 18", "n18 = 0")
    assert "Run `export` first" in fork.run("rebase", status=1)

    fork.run("export")
    assert listed(fork.root) == ["second.patch", "mine.patch"]
    assert (fork.tree / HEADER).read_text() == "// overlay\n"
    assert {"n3 = 3", "n9 = 0", "n18 = 0"} < set((fork.tree / INIT).read_text().splitlines())


def test_refusals(fork):
    assert "there is no tree" in fork.run("export", status=1)
    fork.run("rebase")
    before = state(fork.root)

    def refusal():
        output = fork.run("export", status=1)
        assert state(fork.root) == before
        git(fork.tree, "reset", "--hard", "stack")
        return output

    commit(fork.tree, "fixup! Subject of first.patch", {INIT: ""})
    assert "not squashed yet" in refusal()
    restack(fork.tree, "HEAD", {OTHER: ""})
    assert "Reword the commit" in refusal()
    git(fork.tree, "reset", "--hard", "HEAD^")
    assert "delete the whole overlay" in refusal()
    write(fork.root, {"overlay/.gitignore": "*.txt\n"})
    before = state(fork.root)
    commit(fork.tree, "Hidden", {"torch/hidden.txt": "mine"})
    assert "would not give back torch/hidden.txt" in refusal()
    write(fork.tree, {".git/CHERRY_PICK_HEAD": git(fork.tree, "rev-parse", "HEAD")})
    assert "`git cherry-pick` is unfinished" in refusal()


def test_no_export_in_the_middle_of_a_conflict(fork):
    fork.add_patch("bad.patch", {OTHER: "what?\n"}, {OTHER: "this\n"})
    before = state(fork.root)
    fork.run("rebase", status=1)
    assert "conflict" in fork.run("export", status=1)
    assert state(fork.root) == before


def test_a_file_system_that_cannot_exchange_folders(fork, monkeypatch):
    monkeypatch.setattr(draft, "_exchange", lambda *_: False)
    fork.run("rebase")
    restack(fork.tree, "upstream", "HEAD")
    commit(fork.tree, "Mine", {OTHER: "other = 2\n"})
    export(fork)
    assert subjects(fork.tree) == ["Add the overlay", "Mine", "PyTorch 2.0.0"]
