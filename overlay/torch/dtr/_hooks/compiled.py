"""Running code from Inductor, which reads and writes all its buffers through raw pointers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.dtr import _C
from torch.dtr._hooks import wrappers

_Graph = TypeVar("_Graph", bound=Callable[..., Any])
_Run = Callable[[list[Any]], Any]

# A replay needs a copy of each input that the graph writes to, such as a running statistic.
_MOST_COPIED_BYTES = 16 << 20
_ADVICE = (
    "\nThis happened in a graph from torch.compile, which needs all that it saves for backward at "
    "once. Compile each block by itself, as in `for block in model.layers: block.compile()`, or "
    "have graphs save less, as in `torch._functorch.config.activation_memory_budget = 0.5`."
)


def as_operators(graph_class: type[_Graph]) -> type[_Graph]:
    """Make each call of a class of compiled graphs one operator, and a forward one a recipe."""
    call = graph_class.__call__

    @functools.wraps(call)
    def call_as_one(self: _Graph, inputs: list[Any]) -> Any:
        if not _C.is_active():
            return call(self, inputs)
        if _C.can_launch() and (twin := wrappers.twin_of(self)) and _align(self, inputs):
            _C.begin_graph(inputs)
            return twin(inputs)
        try:
            return _call(self, functools.partial(call, self), inputs)
        except torch.OutOfMemoryError as error:
            error.args = (str(error).removesuffix(_ADVICE) + _ADVICE,)
            raise

    graph_class.__call__ = call_as_one  # type: ignore[method-assign]
    return graph_class


def _align(graph: Any, inputs: list[Any]) -> bool:
    """Copy what the kernels need aligned, as upstream does, unless the graph writes to it."""
    alignment = torch._inductor.utils.ALIGNMENT
    askew = [i for i in graph.inputs_to_check if not _C.is_aligned(inputs[i], alignment)]
    if any(i in graph.mutated_input_idxs for i in askew):
        return False
    inputs[:] = _copying(inputs, askew)
    return True


def _call(graph: Any, run: _Run, inputs: list[Any]) -> Any:
    # No name here may hold on to an input of a backward graph, which frees each after its last use.
    written = sorted(i for i in graph.mutated_input_idxs if isinstance(inputs[i], torch.Tensor))
    own = [*(inputs[i] for i in written), *(graph.constants or {}).values()]
    again: Callable[[list[torch.Tensor]], list[torch.Tensor]] | str
    if graph.fx_kwargs.get("is_backward"):
        _C.hand_out(own)
        held, again = (
            _C.hand_out_saved(_tensors(inputs)),
            "it follows from a compiled backward graph",
        )
    elif again := _why_kept(graph, inputs, written):
        _C.hand_out(own)
        held = _tensors(inputs)
    else:
        held = _tensors(_copying(inputs, written))
        _C.hand_out(own)
        others = [_TENSOR if isinstance(value, torch.Tensor) else value for value in inputs]
        again = functools.partial(_replay, run, others, written)

    results = []

    def first(_: list[torch.Tensor]) -> list[torch.Tensor]:
        results.append(run(inputs))
        return _tensors(results[0])

    _C.call("compiled graph", graph.cache_key, held, first, again, own=own, trusted=True)
    return results.pop()


_TENSOR = object()


def _why_kept(graph: Any, inputs: Sequence[Any], written: list[int]) -> str:
    if not all(isinstance(value, (torch.Tensor, int, float, type(None))) for value in inputs):
        return "it takes an object"
    if sum(inputs[i].nbytes for i in written) > _MOST_COPIED_BYTES:
        return "it writes to large inputs"
    return "its threads race, so it is not deterministic" * _races(graph.source_code)


_races = functools.lru_cache(maxsize=1024)(wrappers.races)


def _replay(
    run: _Run, others: list[Any], written: list[int], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    given = iter(tensors)
    inputs = [next(given) if value is _TENSOR else value for value in others]
    return _tensors(run(_copying(inputs, written)))


def _copying(inputs: Sequence[Any], places: list[int]) -> list[Any]:
    """The inputs, with those at `places` replaced by copies of the same strides."""
    return [_copy(value) if place in places else value for place, value in enumerate(inputs)]


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    shape, strides = tensor.shape, tensor.stride()
    span = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1
    flat = tensor.detach().as_strided([span if tensor.numel() else 0], [1])
    return flat.clone().as_strided(shape, strides)


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]
