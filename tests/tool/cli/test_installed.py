"""`torchfork`, installed by pip with the miniature stack inside it, at work in an empty folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fakes import git, torch_wheel, write, write_wheel
from stacks import OTHER, commit, listed, state

CHECKOUT = Path(__file__).parents[3]
# Stands in for pytest in the test environment, which is filled off the network.
PYTEST = """\
import runpy
runpy.run_path("tests/dtr/test_answer.py")
open("litter", "w")
"""


def run(*command, cwd=None, status=0, **env):
    variables = [f"{name}={value}" for name, value in env.items()]
    result = subprocess.run(["env", *variables, *command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def source(fork):
    """The miniature checkout, with the real tool and its packaging, committed."""
    shutil.copytree(CHECKOUT / "scripts", fork.root / "scripts")
    for name in (
        "pyproject.toml",
        "LICENSE",
        "README.md",
        "CHANGELOG.md",
        ".gitignore",
        ".gitattributes",
    ):
        shutil.copy(CHECKOUT / name, fork.root)
    contents = {
        "ci/test-requirements.txt": "pytest\n",
        "tests/dtr/test_answer.py": "import torch.dtr\nprint('answer', torch.dtr.answer)\n",
        "ci/upstream/selections.yaml": (CHECKOUT / "ci/upstream/selections.yaml").read_text(),
        "tests/tool/test_tool.py": "",
        "overlay/torch/dtr/crlf.txt": "exact\r\n",
        "overlay/torch/dtr/__pycache__/litter.pyc": "",
    }
    write(fork.root, contents)
    (fork.root / "overlay/torch/dtr/crlf.txt").chmod(0o755)
    git(fork.root, "init")
    commit(fork.root, "All", {})
    return fork.root


def install(requirement, site):
    options = ["--no-build-isolation", "--no-deps", "--no-compile", "--target", site]
    run(sys.executable, "-m", "pip", "install", *options, requirement)
    return site


def test_the_main_job_in_an_empty_folder(fork, source, library, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source)
    site = install(next(tmp_path.glob("torchfork-*.whl")), tmp_path / "site")
    from_git = install(f"git+{source.as_uri()}", tmp_path / "from-git")
    installed = state(site, ["torchfork"])
    assert installed == state(from_git, ["torchfork"])
    stack = {name: file for name, file in state(source).items() if "litter" not in name}
    assert state(site / "torchfork/bundled") == stack

    here = tmp_path / "empty"
    here.mkdir()
    write_wheel(tmp_path / "index", "pytest", "1.0", "py3-none-any", {"pytest.py": PYTEST})

    def torchfork(*arguments, cwd=here, status=0, base=("--base", fork.base)):
        command = [site / "bin/torchfork", *arguments, *base]
        return run(*command, cwd=cwd, status=status, PYTHONPATH=site, PYTHONDONTWRITEBYTECODE=1)

    assert "answer 42" in torchfork("test", "--only", "dtr")
    assert sorted(path.name for path in here.iterdir()) == [".work", "dist"]
    torchfork("bundle")
    assert "{run,check}" in run(sys.executable, next(here.glob("dist/*.pyz")), "--help")
    assert "Run it in a checkout" in torchfork("test", "--only", "lint", status=1)
    assert "Not run: lint and the tool's own tests" in torchfork("test", status=1)

    # The folder becomes a stack on top of the one inside the tool, from wherever in it.
    tree = here / ".work/pins/v2.0.0/tree"
    commit(tree, "Mine", {OTHER: "other = 2\n"})
    torchfork("export", cwd=tree)
    assert listed(here) == ["mine.patch"]
    output = torchfork("rebase")
    assert "first.patch" in output and "mine.patch" in output and "in the tree only" not in output

    # bump writes its pin before it tests, and the miniature has no upstream tests to pass.
    newer = torch_wheel(tmp_path / "newer", library, "4.0.0+cpu", "4" * 40)
    torchfork("bump", "4.0.0", status=1, base=["--base", newer])
    assert "4" * 40 in (here / "patches/pins.yaml").read_text()
    output = torchfork("status", base=[])
    assert all(name in output for name in ("v2.0.0", "v4.0.0", "first.patch", "mine.patch"))

    assert "folder of your own" in torchfork("export", cwd=site / "torchfork/bundled", status=1)
    assert state(site, ["torchfork"]) == installed
