"""The original DTR's log, which its simulator `simrd` reads. The runtime writes the calls."""

from __future__ import annotations

import atexit
import datetime
import json
import multiprocessing.util
import os
import threading
from pathlib import Path

from torch.dtr import _C

_lock = threading.RLock()
_is_open = False
# The file that toggle_log() opened for want of a new_log().
_default: Path | None = None


def new_log(name: str) -> None:
    """Finish the log, and start `Y-M-D-h-m-s-<name>.log` in the working folder.

    Logging stays on or off, as `toggle_log` has left it.
    """
    with _lock:
        was_on = _C.settings()["log"]
        _open(name)
        _C.set_logging(was_on)


def toggle_log(on: bool) -> None:
    """Switch the log of managed calls on or off. Once it is off, its file is complete.

    Raises:
        RuntimeError: The file could not be written.
    """
    global _default
    with _lock:
        if on and not _is_open:
            _default = _open("default")
        _C.set_logging(on)


def annotate_log(text: str) -> None:
    """Put a mark into the log, if it is on. The simulator knows "START" and "BACKWARD"."""
    line = json.dumps({"INSTRUCTION": "ANNOTATE", "ANNOTATION": str(text)}) + "\n"
    # The simulator skips all before START, so what lives on must be declared again.
    _C.write_to_log(line, text == "START")


def _open(name: str) -> Path:
    global _is_open
    if os.sep in name:
        raise ValueError(f"a log goes into the working folder, so its name cannot be {name!r}")
    _close()
    time = datetime.datetime.now()
    while True:
        path = Path(f"{time:%Y-%m-%d-%H-%M-%S}-{name}.log").absolute()
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:  # an earlier log of this second, or another process's
            time += datetime.timedelta(seconds=1)
            continue
        _C.open_log(descriptor, repr(str(path)))
        _is_open = True
        # A forked worker ends without running what atexit has.
        multiprocessing.util.Finalize(None, _close, exitpriority=0)
        return path


def _close() -> None:
    default = _default
    _forget()
    _C.close_log()
    if default is not None and default.exists() and default.stat().st_size == 0:
        default.unlink()


def _forget() -> None:
    global _is_open, _default
    _is_open, _default = False, None


atexit.register(_close)
os.register_at_fork(after_in_child=_forget)
