"""The real bundle, started by a Python that has upstream's torch: `nox -s test -- --only bundle`.

`tests/tool` has the cases that a miniature can show.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

BUNDLE = Path(os.environ["TORCHFORK_BUNDLE"])
SITE = Path(find_spec("torch").origin).parents[1]
TRAIN = """\
import importlib.metadata, torch

class Versions(torch.utils.data.Dataset):
    __len__ = lambda self: 1
    __getitem__ = lambda self, index: str(torch.__version__)

if __name__ == "__main__":
    x = y = torch.ones(2**18, requires_grad=True)
    for _ in range(32):
        y = y.sin()
    y.sum().backward()
    assert torch.dtr.stats().rematerializations > 0
    loader = torch.utils.data.DataLoader(Versions(), num_workers=1, multiprocessing_context="spawn")
    print(torch.__version__, importlib.metadata.version("torch"), *next(iter(loader)))
"""


def files_of_torch():
    paths = (path for name in ("torch", "torchgen") for path in (SITE / name).rglob("*"))
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts the bundle with no program on PATH. The installed torch must stay as it is."""
    env = os.environ | {"PATH": os.devnull, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    assert not (SITE / "torch/dtr/__init__.py").exists()
    before = files_of_torch()

    def start(*arguments, status=0, **more):
        command = [sys.executable, BUNDLE, *arguments]
        result = subprocess.run(command, env=env | more, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    yield start
    assert files_of_torch() == before


def test_is_small():
    assert BUNDLE.stat().st_size < 32 * 2**20


def test_trains_under_a_budget_and_workers_get_the_same_torch(start, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    output = start("run", "--budget=12MiB", "--device=cpu", tmp_path / "train.py")
    assert output.split() == [BUNDLE.name.split("-")[1]] * 3


def test_check_says_that_it_saw_no_gpu(start, tmp_path):
    output = start("check", "--output", tmp_path, status=4, CUDA_VISIBLE_DEVICES="")
    assert "Nothing failed on no GPU" in output
    tests = json.loads((tmp_path / "results.json").read_bytes())["tests"]
    passed = {test for test, result in tests.items() if result["outcome"] == "passed"}
    assert passed == {test for test in tests if test.endswith("[cpu]")} != set()
