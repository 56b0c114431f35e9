"""Processes that may crash or hang, and must not take `check` with them."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torchbundle.installation import Installation

_LAST_WORDS_BYTES = 6000
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "PYTEST_ADDOPTS": "",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # or each process would compile our copy of torch anew
    "PYTHONUNBUFFERED": "1",
}


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path
    log_start: int

    def wait(self, until: float) -> int | None:
        """Return the exit status, or None if the monotonic clock gets to `until` first."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, until - time.monotonic()))
        return self.process.returncode

    def last_words(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(self.log_start, self.log.stat().st_size - _LAST_WORDS_BYTES))
            return file.read().decode(errors="replace").strip()


@contextmanager
def started(installation: Installation, arguments: Sequence[str], log: Path) -> Iterator[Child]:
    """Yield a Python that has the fork and the suite. It and its children end with the block."""
    command = [sys.executable, *arguments]
    env = installation.environment(installation.suite / "tests", installation.folder)
    with log.open("ab", buffering=0) as output:
        output.write(os.fsencode(f"\n+ {shlex.join(command)}\n"))
        start = output.tell()
        process = subprocess.Popen(
            command,
            cwd=installation.suite,
            env=env | _ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    child = Child(process, log, start)
    try:
        yield child
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        child.wait(time.monotonic() + 1)  # one that is stuck in the driver may never die


def describe_exit(status: int) -> str:
    if status < 0:
        return f"the process died of signal {-status} ({signal.strsignal(-status)})"
    return f"the process ended with status {status}"
