"""The core of the suite once more, under `torch.use_deterministic_algorithms(True)`.

That mode picks other kernels, and has `empty` fill its result. Most tests of CUDA turn it on.
"""

import subprocess
import sys
from pathlib import Path

import pytest

QUICK = "smoke aliases geometry hidden_writes plain_writes randomness raw_pointers unrepeatable"
MORE = """
    absorbed activation_checkpoint autograd_features bitwise budget changed_inputs concurrency func
    interruptions lifetime mixed_precision optimizers original_api random_programs reading
    replay_context zoo
"""


@pytest.mark.timeout(3600)
def test_the_core_passes_with_deterministic_algorithms(full, pytestconfig):
    names = QUICK.split() + (MORE.split() if full else [])
    files = [next(Path(__file__).parents[1].rglob(f"test_{name}.py")) for name in names]
    options = ["--deterministic", "-m", "not cuda", "-q", "--tb=short", "-p", "no:cacheprovider"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
