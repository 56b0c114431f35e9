"""Running code from Inductor, which reads and writes all its buffers through raw pointers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch.dtr import _C

_Graph = TypeVar("_Graph", bound=Callable[..., Any])


@contextmanager
def handed_out(values: Iterable[Any]) -> Iterator[None]:
    """Keep the tensors among `values` in memory, and all that this thread computes meanwhile."""
    _C.hand_out([value for value in values if isinstance(value, torch.Tensor)])
    previous = _C.set_unmanaged(True)
    try:
        yield
    finally:
        _C.set_unmanaged(previous)


def unmanaged(graph_class: type[_Graph]) -> type[_Graph]:
    """Make a class of compiled graphs run with its inputs, and its own buffers, in memory."""
    call = graph_class.__call__

    @functools.wraps(call)
    def call_unmanaged(self: _Graph, inputs: Sequence[Any]) -> Any:
        if not _C.is_active():
            return call(self, inputs)
        with handed_out(inputs):
            return call(self, inputs)

    graph_class.__call__ = call_unmanaged  # type: ignore[method-assign]
    return graph_class
