"""Guards on Python entry points through which memory can be written unseen.

Those that are written in C are guarded in torch/csrc/dtr/python/RawAccess.cpp.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.dtr import _C


def _refusing_cuda_graphs(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def refusing(*args: Any, **kwargs: Any) -> Any:
        if _C.is_active():
            raise RuntimeError(
                f"torch.dtr cannot follow CUDAGraph.{method.__name__}(): a graph reads and writes "
                "fixed addresses, unseen. Use graphs outside the budget, and torch.compile "
                'without mode="reduce-overhead".'
            )
        return method(*args, **kwargs)

    return refusing


def _sharing_slices(getitem: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(getitem)
    def sharing(self: torch.UntypedStorage, index: Any) -> Any:
        if isinstance(index, slice):
            _C.share(self)
        item = getitem(self, index)
        # Slices of a mapped file are how weights are loaded, and nobody writes to the whole.
        if isinstance(index, slice) and self.resizable():
            _C.share(item)
        return item

    return sharing


def _sharing_with_cuda_arrays(getter: Callable[..., Any]) -> property:
    @functools.wraps(getter)
    def sharing(self: torch.Tensor) -> Any:
        interface = getter(self)
        # Otherwise `self` may be no tensor, and its handler comes back here for the one it wraps.
        if not torch.overrides.has_torch_function_unary(self):
            _C.share(self.untyped_storage())
        return interface

    return property(sharing)


def install() -> None:
    graph, storage, tensor = torch.cuda.CUDAGraph, torch.UntypedStorage, torch.Tensor
    graph.capture_begin = _refusing_cuda_graphs(graph.capture_begin)
    graph.replay = _refusing_cuda_graphs(graph.replay)
    storage.__getitem__ = _sharing_slices(storage.__getitem__)
    tensor.__cuda_array_interface__ = _sharing_with_cuda_arrays(
        tensor.__cuda_array_interface__.fget
    )
