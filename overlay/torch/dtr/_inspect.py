"""What the runtime has done, to a block or to one tensor."""

from __future__ import annotations

import dataclasses

import torch
from torch.dtr import _C


@dataclasses.dataclass(frozen=True)
class Stats:
    """The figures of one block. Bytes are those of the busiest GPU, or else of the CPU."""

    budget_bytes: int | None
    """The limit; `None` where there is none."""
    peak_bytes: int
    """The most memory that counted against the limit at one time."""
    evictions: int
    rematerializations: int
    """Replayed operator calls, with those that restore the results at the end of the block."""
    compute_seconds: float
    """Time in first runs: measured on the CPU, modelled on CUDA or with `deterministic`."""
    replay_seconds: float
    """Time in replays, by the same measure."""
    history_length: int
    """Recorded calls that the process holds now."""
    replayed: dict[str, int] = dataclasses.field(repr=False)
    """The number of replays of each operator."""
    kept: dict[str, str] = dataclasses.field(repr=False)
    """Operators with results that could not be evicted, and why."""


def stats() -> Stats:
    """Return the figures of the innermost running block, or else of the most recent one."""
    return Stats(**_C.statistics())


def evict(tensor: torch.Tensor) -> bool:
    """Evict the tensor's storage now. Return `False` if it has to stay in memory."""
    return _C.evict(tensor)


def is_evicted(tensor: torch.Tensor) -> bool:
    """Return whether reading the tensor would take a replay."""
    return _C.is_evicted(tensor)
