"""Guards on Python entry points through which memory can be written or placed unseen.

Those that are written in C are guarded in torch/csrc/dtr/python/RawAccess.cpp.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.dtr import _C
from torch.dtr._compiled import handed_out
from torch.utils._pytree import tree_leaves

# Behind DataParallel and torch.cuda.nccl: they give addresses to NCCL, without an operator.
_NCCL_FUNCTIONS = (
    "_broadcast",
    "_broadcast_coalesced",
    "_broadcast_out",
    "_nccl_all_gather",
    "_nccl_all_reduce",
    "_nccl_broadcast",
    "_nccl_reduce",
    "_nccl_reduce_scatter",
)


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


def _following_mem_pools(init: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init)
    def following(*args: Any, **kwargs: Any) -> None:
        init(*args, **kwargs)
        _C.follow_mem_pools()

    return following


def _handing_out_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def handing_out(*args: Any, **kwargs: Any) -> Any:
        if not _C.is_active():
            return function(*args, **kwargs)
        with handed_out(tree_leaves((args, kwargs))):
            return function(*args, **kwargs)

    return handing_out


def install() -> None:
    for name in _NCCL_FUNCTIONS:
        if hasattr(torch._C, name):
            setattr(torch._C, name, _handing_out_arguments(getattr(torch._C, name)))
    graph, storage, tensor = torch.cuda.CUDAGraph, torch.UntypedStorage, torch.Tensor
    graph.capture_begin = _refusing_cuda_graphs(graph.capture_begin)
    graph.replay = _refusing_cuda_graphs(graph.replay)
    torch.cuda.MemPool.__init__ = _following_mem_pools(torch.cuda.MemPool.__init__)
    storage.__getitem__ = _sharing_slices(storage.__getitem__)
    tensor.__cuda_array_interface__ = _sharing_with_cuda_arrays(
        tensor.__cuda_array_interface__.fget
    )
