"""Graphs from Inductor, whose kernels read and write through raw pointers.

A graph runs kernel by kernel, through its `twin`, or else as a `whole`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.dtr import _C
from torch.dtr._hooks.compiled import twin, whole

_Graph = TypeVar("_Graph", bound=Callable[..., Any])


def as_operators(graph_class: type[_Graph]) -> type[_Graph]:
    """Have the runtime see the calls of a class of compiled graphs."""
    call = graph_class.__call__

    @functools.wraps(call)
    def call_as_operators(self: _Graph, inputs: list[Any]) -> Any:
        if not _C.is_active():
            return call(self, inputs)
        run = twin.of(self) if _C.can_launch() else "it is called outside a block"
        if callable(run) and not _align(self, inputs):
            run = "it writes to a misaligned input"
        if isinstance(run, str):
            return whole.call(self, functools.partial(call, self), inputs, because=run)
        _C.begin_graph(inputs)
        outputs = run(inputs)
        _C.end_graph(outputs)
        return outputs

    graph_class.__call__ = call_as_operators  # type: ignore[method-assign]
    return graph_class


def _align(graph: Any, inputs: list[Any]) -> bool:
    """Copy what the kernels need aligned, as upstream does, unless the graph writes to it."""
    alignment = torch._inductor.utils.ALIGNMENT
    askew = [i for i in graph.inputs_to_check if not _C.is_aligned(inputs[i], alignment)]
    if any(i in graph.mutated_input_idxs for i in askew):
        return False
    for i in askew:
        inputs[i] = whole.copy(inputs[i])
    return True
