"""A compiled graph as one call, and a forward one as one recipe."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.dtr import _C
from torch.dtr._hooks.calls import Holes, Replay, call_as_one, tensors_among
from torch.dtr._hooks.compiled import kernels

Run = Callable[[list[Any]], Any]

# A replay needs a copy of each input that the graph writes to, such as a running statistic.
_MOST_COPIED_BYTES = 16 << 20
_SAID = "\nThis happened in a graph from torch.compile"
_ADVICE = (
    f"{_SAID} that runs as one call, because {{}}. It needs all that it saves for backward at "
    "once. Compile each block by itself, as in `for block in model.layers: block.compile()`, or "
    "have graphs save less, as in `torch._functorch.config.activation_memory_budget = 0.5`."
)


def call(graph: Any, run: Run, inputs: list[Any], *, because: str) -> Any:
    """Run the graph. An out-of-memory error tells why that was not kernel by kernel."""
    try:
        return _call(graph, run, inputs)
    except torch.OutOfMemoryError as error:
        error.args = (str(error).partition(_SAID)[0] + _ADVICE.format(because),)
        raise


def copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides."""
    shape, strides = tensor.shape, tensor.stride()
    span = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1
    flat = tensor.detach().as_strided([span if tensor.numel() else 0], [1])
    return flat.clone().as_strided(shape, strides)


def _call(graph: Any, run: Run, inputs: list[Any]) -> Any:
    # No name here may hold on to an input of a backward graph, which frees each after its last use.
    written = sorted(i for i in graph.mutated_input_idxs if isinstance(inputs[i], torch.Tensor))
    own = [*(inputs[i] for i in written), *(graph.constants or {}).values()]
    again: Replay | str
    if graph.fx_kwargs.get("is_backward"):
        _C.hand_out(own)
        held = _C.hand_out_saved(tensors_among(inputs))
        again = "it follows from a compiled backward graph"
    elif again := _why_kept(graph, inputs, written):
        _C.hand_out(own)
        held = tensors_among(inputs)
    else:
        held = tensors_among(_copying(inputs, written))
        _C.hand_out(own)
        again = functools.partial(_replay, run, Holes(inputs), written)
    first = functools.partial(run, inputs)
    return call_as_one(
        "compiled graph", graph.cache_key, held, first, tensors_among, again, own=own, trusted=True
    )


def _why_kept(graph: Any, inputs: Sequence[Any], written: list[int]) -> str:
    if not all(isinstance(value, (torch.Tensor, int, float, type(None))) for value in inputs):
        return "it takes an object"
    if sum(inputs[i].nbytes for i in written) > _MOST_COPIED_BYTES:
        return "it writes to large inputs"
    if not hasattr(graph, "torch_dtr_races"):
        graph.torch_dtr_races = kernels.races(graph.source_code)
    return "its threads race, so it is not deterministic" if graph.torch_dtr_races else ""


def _replay(
    run: Run, inputs: Holes, written: list[int], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    return tensors_among(run(_copying(inputs.fill(tensors), written)))


def _copying(inputs: Sequence[Any], places: list[int]) -> list[Any]:
    return [copy(value) if place in places else value for place, value in enumerate(inputs)]
