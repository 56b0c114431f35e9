"""Upstream's history, from a git repository and from release wheels."""

import sys
from functools import cache

import pytest
from fakes import git, write
from histories import git_history, pin_commit, release_commit, release_wheels

from torchfork.config.project import Project
from torchfork.target.target import Target
from torchfork.upstream.history.opening import open_history
from torchfork.util.errors import BaseWheelError, SourceError
from torchfork.util.interpreter import Interpreter

python = cache(lambda: Interpreter.probe(sys.executable))


def opened(mirror=None, **options):
    return open_history(Project.find(), python(), mirror and str(mirror), **options)


@pytest.fixture
def upstream(tmp_path):
    return tmp_path / "upstream"


@pytest.fixture
def commits(fork, upstream):
    """A commit every ten days, with the pin at number 80."""
    events = {90: ("Begin 2.1", {"version.txt": "2.1.0a0\n"})}
    commits = git_history(upstream, 100, events, tags={"v2.0.1": 85}, hours=240)
    pin_commit(fork.root, commits[80], upstream.as_uri())
    return commits


def test_git_fetches_only_the_line_that_is_asked_for(commits, upstream):
    history = opened()
    old, new = history.resolve("2.0.0"), history.newest()
    assert history.is_whole and (old.label, new.commit) == ("v2.0.0", commits[100])
    line = history.between(old, new)
    assert [revision.commit for revision in line] == commits[81:]
    assert [str(line[n].pin.release) for n in (8, 9)] == ["2.0.0", "2.1.0"]
    assert (line[9].pin.commit, line[9].pin.wheel) == (commits[90], None)
    assert history.between(new, old) == history.between(old, old) == []
    assert not history.repo.succeeds("cat-file", "-e", commits[60])

    git(upstream, "commit", "--allow-empty", "-m", "Later")
    assert len(history.between(old, history.newest())) == 21
    assert len(history.between(history.resolve(commits[3]), old)) == 77
    assert len(history.between(history.resolve(commits[0]), new)) == 100


def test_git_finds_where_an_old_release_branch_left_the_line(commits, upstream):
    git(upstream, "switch", "--force", "--detach", commits[20])
    git(upstream, "commit", "--allow-empty", "-m", "Picked for the release")
    git(upstream, "tag", "--annotate", "-m", "A release", "v1.9.0")
    git(upstream, "switch", "main")
    history = opened()
    release = history.resolve("1.9.0")
    assert (release.label, str(release.pin.wheel)) == ("v1.9.0", "1.9.0")
    assert release.commit == git(upstream, "rev-parse", "v1.9.0^{commit}").strip()
    assert [each.commit for each in history.between(release, history.newest())] == commits[21:]


def test_a_local_clone_is_only_read_and_serves_offline(commits, upstream, monkeypatch):
    def state():
        return {path: path.stat().st_mtime_ns for path in upstream.rglob("*")}

    before = state()
    monkeypatch.setenv("TORCHFORK_OFFLINE", "1")
    assert not opened().is_whole
    with pytest.raises(SourceError, match="TORCHFORK_OFFLINE is set"):
        opened(upstream.as_uri())
    history = opened(upstream)
    write(history.repo.path, {".git/shallow.lock": "", ".git/refs/newest.lock": ""})
    assert len(history.between(history.resolve(commits[95][:8]), history.newest())) == 5
    assert history.resolve("main~2").commit == commits[98]
    for name in ("v9.9.9", "--all", ""):
        with pytest.raises(SourceError, match="is no pin"):
            history.resolve(name)
    assert state() == before


def test_a_mirror_must_answer_and_be_deep_enough(fork, commits, upstream, tmp_path):
    with pytest.raises(SourceError, match="does not answer"):
        opened(tmp_path / "base")
    git(tmp_path, "clone", "--depth=2", upstream.as_uri(), "shallow")
    git(tmp_path / "shallow", "fetch", "--depth=1", "origin", "tag", "v2.0.1")
    history = opened(tmp_path / "shallow")
    with pytest.raises(SourceError, match="--unshallow"):
        history.between(history.resolve("v2.0.1"), history.newest())

    pin_commit(fork.root, commits[80], (tmp_path / "gone").as_uri())
    assert not opened().is_whole


def test_releases_arrive_when_needed_and_stand_in_order(fork, library, tmp_path):
    headers = {f"torch/include/{name}": "" for name in ("ATen/A.h", "ATen/ops/a.h", "fmt/f.h")}
    releases = {"2.0.0": headers, "2.1.0": {}, "2.2.0": {"torch/new.py": ""}, "3.0.0": {}}
    release_wheels(tmp_path / "index", library, releases)
    history = opened()
    old, new = history.resolve("v2.0.0"), history.newest()
    line = history.between(old, new)
    assert [revision.label for revision in line] == ["v2.1.0", "v2.2.0", "v3.0.0"]
    assert history.repo.text("tag") == ""

    assert history.repo.changes(new.commit, old.commit) == {"torch/new.py": "D"}
    assert line[1].pin.commit == release_commit("2.2.0")
    log = history.repo.text("log", "--format=%s", f"{old.commit}..{new.commit}")
    assert log == "PyTorch 3.0.0\nPyTorch 2.2.0"
    paths = history.repo.fields("ls-tree", "-r", "-z", "--name-only", old.commit)
    assert [path for path in paths if path.endswith(".h")] == ["aten/src/ATen/A.h", "c10/Stock.h"]
    kept = sorted(path.name.split("-")[1] for path in fork.root.rglob("*.whl"))
    assert kept == ["2.0.0", "3.0.0"]

    for name, cause in (("2.5.0", "has no torch 2.5.0"), ("abcdef1", "only the release wheels")):
        with pytest.raises(SourceError, match=cause):
            history.resolve(name)
    pin_commit(fork.root, "3" * 40)
    with pytest.raises(BaseWheelError, match="was built from commit 1111"):
        assert opened().resolve("v2.0.0").commit


def test_a_kept_wheel_serves_a_build(fork, library, tmp_path):
    wheels = release_wheels(tmp_path / "index", library, {"2.1.0": {}})
    pin = opened(keep_wheels=True).resolve("2.1").pin
    wheels["2.1.0"].unlink()
    assert Target(Project.find(), pin, python()).base.commit == release_commit("2.1.0")
    with pytest.raises(SourceError, match="cannot be reached, or has no torch"):
        opened().newest()
