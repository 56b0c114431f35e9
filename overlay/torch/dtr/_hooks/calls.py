"""Python code as one opaque call of the runtime. See Note [Opaque calls]."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch.dtr import _C

_Result = TypeVar("_Result")
Replay = Callable[[list[torch.Tensor]], list[torch.Tensor]]

_HOLE = object()


class Holes:
    """Values without their tensors, which a recipe must not keep alive."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = [_HOLE if isinstance(value, torch.Tensor) else value for value in values]

    def fill(self, tensors: Iterable[torch.Tensor]) -> list[Any]:
        given = iter(tensors)
        return [next(given) if value is _HOLE else value for value in self._values]


def tensors_among(values: Iterable[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def call_as_one(
    name: str,
    kind: str,
    inputs: list[torch.Tensor],
    first: Callable[[], _Result],
    outputs_of: Callable[[_Result], list[torch.Tensor]],
    again: Replay | str,
    *,
    own: list[torch.Tensor],
    trusted: bool,
) -> _Result:
    """Return what `first` returns, whatever that is. `_C.call` says what the rest means."""
    results = []

    def run(_: list[torch.Tensor]) -> list[torch.Tensor]:
        results.append(first())
        return outputs_of(results[0])

    _C.call(name, kind, inputs, run, again, own=own, trusted=trusted)
    return results.pop()
