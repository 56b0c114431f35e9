"""`bundle`, and how the file that it writes runs a program on a host."""

import json
import os
import sys
import zipfile

from fakes import NUMBERS, OTHER_COMMIT, torch_wheel, write
from hosts import Host

SCRIPT = """\
import importlib.metadata, importlib.util, subprocess, sys, torch.dtr, torch.version
print(sys.argv[1:], torch.n3, torch.dtr.answer, importlib.util.find_spec("torch.other"), flush=True)
assert ".dtr." in torch.version.__version__ == importlib.metadata.version("torch")
subprocess.run([sys.executable, "-c", "import torch; print('child', torch.n3)"], cwd="/")
sys.exit(7)
"""
N3 = ("run", "-c", "import torch; print(torch.n3)")


def state(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


def test_holds_only_what_the_graft_adds_and_the_suite(fork):
    litter = ["tests/dtr/__pycache__/a.pyc", "tests/.hypothesis/a", "tests/tool/test_a.py"]
    host = Host.of(fork, dict.fromkeys(["tests/dtr/test_a.py", *litter], ""))
    with zipfile.ZipFile(host.bundle) as archive:
        names = set(archive.namelist())
    assert {"graft/torch/__init__.py", "suite/tests/dtr/test_a.py"} <= names
    assert not names & {"graft/torch/other.py", "graft/torch/lib/libc10.so"}
    assert not names & {f"suite/{name}" for name in litter}

    first = host.bundle.read_bytes()
    assert Host.of(fork).bundle.read_bytes() == first
    newer = Host.of(fork, {"overlay/torch/dtr/more.py": ""}).bundle
    assert newer.exists() and not host.bundle.exists()
    assert "holds a graft" in fork.run("bundle", "--route=source", base=False, status=1)


def test_runs_a_program_and_its_children_and_leaves_torch_untouched(fork):
    fork.add_patch("delete.patch", {"torch/other.py": "other = 1\n"}, {})
    contents = {
        "overlay/torch/lib/note.txt": "in a folder that is otherwise linked",
        "overlay/torch/dtr/__main__.py": "import sys; print('torch.dtr', sys.argv[1:])",
    }
    host = Host.of(fork, contents)
    write(host.folder, {"train.py": SCRIPT})
    before = state(host.site)
    output = host.run("run", "train.py", "--budget", "a b", "-h", status=7)
    assert output == "['--budget', 'a b', '-h'] 33 42 None\nchild 33\n"
    output = host.run("run", "--budget=1GiB", "train.py", "-h")
    assert output == "torch.dtr ['run', '--budget=1GiB', 'train.py', '-h']\n"
    assert state(host.site) == before
    assert "--budget LIMIT" in host.run("run", "--help")
    assert "name a script" in host.run("run", status=2)


def test_takes_only_the_torch_and_the_python_it_was_built_for(fork, library, tmp_path):
    host = Host.of(fork)

    def stock(**facts):
        host.install(torch_wheel(tmp_path / "other", library, **facts))

    stock(version="2.0.0")
    assert host.run(*N3) == "33\n"
    for facts, named in [
        ({"version": "2.0.1+cpu"}, "is torch 2.0.1+cpu"),
        ({"commit": OTHER_COMMIT}, "commit 2222222222"),
        ({"cuda": "12.8"}, "CUDA 12.8"),
        ({"torch/__init__.py": NUMBERS + "mine = 1\n"}, "not upstream's torch/__init__.py"),
        ({"torch/version.py": ""}, "does not say which torch"),
    ]:
        stock(**facts)
        for command in (N3, ["check"]):
            assert named in host.run(*command, status=2)
    host.install(next(fork.root.glob("dist/*.whl")))
    assert "is the fork" in host.run(*N3, status=2)
    assert "has no torch" in host.run(*N3, status=2, PYTHONPATH="")

    with zipfile.ZipFile(host.bundle) as old, zipfile.ZipFile(tmp_path / "old.pyz", "w") as new:
        new.writestr("__main__.py", old.read("__main__.py"))
        facts = json.loads(old.read("bundle.json"))
        new.writestr("bundle.json", json.dumps(facts | {"abi": "cp39"}))
    output = Host(host.folder, tmp_path / "old.pyz").run(*N3, status=2)
    assert "is for cp39" in output and f"{sys.executable} is Python 3." in output


def test_unpacks_once_whoever_else_does_or_was_killed(fork):
    host = Host.of(fork)
    bundles = host.folder / "cache/torchfork/bundles"
    write(bundles, {".partial-killed/bundle/graft/torch/__init__.py": ""})
    os.utime(bundles / ".partial-killed", (0, 0))
    ranks = [host.start(*N3) for _ in range(4)]
    assert [rank.communicate()[0] for rank in ranks] == ["33\n"] * 4
    (only,) = bundles.iterdir()
    assert (only / "graft/torch/lib").readlink() == host.site / "torch/lib"
    assert "Set XDG_CACHE_HOME" in host.run(*N3, status=2, XDG_CACHE_HOME=host.bundle)
