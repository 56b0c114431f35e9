"""Upstream's OpInfo, ModuleInfo and optimizer databases under `torch.dtr.check()`, against stock.

They run in a process of their own: importing them freezes PyTorch's backend flags, and a crash or
a hang has to name its entry and let the others go on. To try single entries, in `tests/dtr`:

    python -m databases --full nn.functional.dropout nn.LSTM AdamW
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .verdicts import Outcome, Verdict


def run(device, *, full):
    """One verdict for each variant of each selected entry."""
    verdicts, entries_begun = [], 0
    while True:
        worker, lines = _run_worker(device, full, skip=entries_begun)
        begun = [line for line in lines if "outcome" not in line]
        verdicts += [Verdict.from_json(line) for line in lines if "outcome" in line]
        if worker.returncode == 0:
            return verdicts
        death = f"the process ended with status {worker.returncode}:\n{worker.stderr[-3000:]}"
        if not begun or lines[-1] is not begun[-1]:
            raise RuntimeError(f"Between entries, {death}")
        verdicts.append(Verdict(**begun[-1], outcome=Outcome.WRONG, notes=[death]))
        entries_begun += len(begun)


def _run_worker(device, full, skip):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "verdicts.jsonl")
        log.touch()
        options = [f"--device={device}", f"--skip={skip}", f"--log={log}", *["--full"] * full]
        worker = subprocess.run(
            [sys.executable, "-m", __name__, *options],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            check=False,
        )
        return worker, [json.loads(line) for line in log.read_text().splitlines()]
