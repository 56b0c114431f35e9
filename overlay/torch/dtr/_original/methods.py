"""The interface of the original DTR: methods of `Tensor`, and functions of `torch`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor
from torch.dtr import _C
from torch.dtr._blocks.limits import limits_by_device
from torch.dtr._original import log, switches

_budget: _C.Budget | None = None
_budget_lock = threading.Lock()


def checkpoint(self: torch.Tensor) -> torch.Tensor:
    """Return a managed copy. What is computed from it is managed too, and may be evicted.

    Gradients flow through the copy, and if this tensor is a leaf they also fill the copy's
    `.grad`. A tensor that is managed already is copied like any other.
    """
    managed = _C.managed_copy(self)
    if self.is_leaf and managed.requires_grad:
        managed.retain_grad()
    return managed


def try_checkpoint(self: torch.Tensor) -> torch.Tensor:
    """Return this tensor if it is managed, and `checkpoint()` otherwise."""
    return self if is_checkpoint(self) else checkpoint(self)


def is_checkpoint(self: torch.Tensor) -> bool:
    """Return whether this tensor is managed."""
    return _C.is_managed(self)


def decheckpoint(self: torch.Tensor) -> torch.Tensor:
    """Return an ordinary copy of a managed tensor, or an ordinary tensor as it is.

    Gradients flow through the copy, as they do through `checkpoint()`.
    """
    if not is_checkpoint(self):
        return self
    ordinary = _C.ordinary_copy(self)
    if self.is_leaf and ordinary.requires_grad:
        ordinary.retain_grad()
    return ordinary


def uncheckpoint(self: torch.Tensor) -> torch.Tensor:
    """Return an ordinary copy of this tensor, which must be managed."""
    if not is_checkpoint(self):
        raise RuntimeError(
            "torch.dtr: uncheckpoint() takes a managed tensor; decheckpoint() takes any"
        )
    return decheckpoint(self)


def pin(self: torch.Tensor) -> None:
    """Recompute this tensor if it is evicted, and never evict it again."""
    _C.pin(self)


def set_memory_budget(limit: int | float | str) -> None:
    """Limit memory from now on, by evicting what was computed from `checkpoint()` tensors.

    On CUDA the limit covers the device; on the CPU, every managed tensor.
    """
    _replace_budget(limits_by_device(limit))


def unset_memory_budget() -> None:
    """Lift the limit of `set_memory_budget`. Evicted tensors come back when they are read."""
    _replace_budget(None)


def clear_checkpointpool() -> None:
    """Pin every live managed tensor, evicted ones too, and drop all history."""
    _C.pin_all()


def _replace_budget(limits: list[int] | None) -> None:
    global _budget
    with _budget_lock:
        previous, _budget = _budget, None if limits is None else _C.open(limits, is_block=False)
        if previous is not None:
            _C.close(previous)


def _breaking_graphs(method: Callable[[torch.Tensor], Any]) -> Callable[[torch.Tensor], Any]:
    """Make torch.compile leave a method to eager mode: its fake tensors have no memory."""

    @functools.wraps(method)
    def on_real_tensors(self: torch.Tensor) -> Any:
        if isinstance(self, FakeTensor):
            raise DataDependentOutputException(method)
        return method(self)

    return on_real_tensors


def install() -> None:
    """Put the methods on `Tensor` and the functions on `torch`."""
    # import-dtr.patch lists these in torch.overrides, as upstream requires of every method.
    for method in (checkpoint, try_checkpoint, is_checkpoint, decheckpoint, uncheckpoint, pin):
        setattr(torch.Tensor, method.__name__, _breaking_graphs(method))
    functions = (
        set_memory_budget,
        unset_memory_budget,
        clear_checkpointpool,
        log.new_log,
        log.toggle_log,
        log.annotate_log,
        switches.toggle_sampling,
        switches.toggle_ignore_small_tensors,
        switches.toggle_profile,
        switches.reset_profile,
        switches.base_compute_time,
        switches.remat_compute_time,
        switches.compute_time,
        switches.search_time,
        switches.cost_time,
        switches.loop_time,
    )
    for function in functions:
        setattr(torch, function.__name__, function)
