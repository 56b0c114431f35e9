"""What a process on the double can ask of it."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from double import build
from double.card import LIBRARY_VARIABLE


@dataclass(frozen=True)
class Counters:
    """What one device has been asked to do since the process began."""

    mallocs: int
    """Allocations from the driver, the pieces of expandable segments included."""
    frees: int
    failed_mallocs: int
    synchronizations: int
    """Calls in which the host waits for the device, a stream or an event."""
    waits: int
    """Calls in which a stream waits for an event."""
    launches: int
    unchecked_launches: int
    """Those outside any watched operator, of which the race checker knows no bytes."""
    made_up_reads: int
    """Copies to the host of what a watched kernel should have computed."""
    used_bytes: int
    peak_bytes: int


def is_loaded() -> bool:
    return hasattr(ctypes.CDLL(None), "double_counters")


def counters(device: int = 0) -> Counters:
    values = (ctypes.c_uint64 * len(fields(Counters)))()
    if not _library().double_counters(device, values):
        raise ValueError(f"the CUDA double has no device {device}")
    return Counters(*values)


def reset_peak() -> None:
    """Set `peak_bytes` to `used_bytes` on every device."""
    _library().double_reset_peak()


def last_engine() -> int | None:
    """Return the engine that cuDNN ran last: 0 wants the workspace, and 1 wants none."""
    engine: int = _library().double_last_engine()
    return engine if engine >= 0 else None


@contextmanager
def pending_events() -> Iterator[None]:
    """Have events and streams say "not ready" until the host has waited for their work."""
    before = _library().double_set_lagging(True)
    try:
        yield
    finally:
        _library().double_set_lagging(before)


def pluggable_allocator() -> tuple[str, str, str]:
    """Return a library and its two functions, which take each block from the driver."""
    return os.environ[LIBRARY_VARIABLE], "double_allocate", "double_free"


@functools.cache
def watch() -> None:
    """Give every later launch its reads and writes. This does not start CUDA."""
    import torch

    _library()
    path = build.watcher(build.Wheels.of(sys.executable), torch.compiled_with_cxx11_abi())
    watcher = ctypes.CDLL(str(path))
    watcher.double_watch_operators()
    torch.cuda._lazy_call(watcher.double_watch_allocator)


def races() -> list[str]:
    """Describe each race found since the last call."""
    if watch.cache_info().currsize == 0:
        raise RuntimeError("no race can be found before double.watch() is called")
    lines: bytes = _library().double_take_races()
    return lines.decode().splitlines()


@functools.cache
def _library() -> ctypes.CDLL:
    if not is_loaded():
        raise RuntimeError("this process is not on the CUDA double: see `python -m double --help`")
    library = ctypes.CDLL(None)
    library.double_counters.restype = ctypes.c_bool
    library.double_set_lagging.restype = ctypes.c_bool
    library.double_last_engine.restype = ctypes.c_int64
    library.double_take_races.restype = ctypes.c_char_p
    return library
