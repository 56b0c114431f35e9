"""Functions of the user's that launch kernels on raw pointers, each as one recipe."""

from __future__ import annotations

import enum
import functools
import numbers
import re
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.autograd.function import FunctionCtx
from torch.dtr import _C
from torch.dtr._hooks.calls import Holes, Replay, call_as_one, tensors_among
from torch.utils import _pytree as pytree

_Target = TypeVar("_Target", bound=Callable[..., Any])
_REPLAYABLE = (
    *(torch.Tensor, numbers.Number, str, bytes, enum.Enum, type(None), type, types.FunctionType),
    *(types.BuiltinFunctionType, torch.dtype, torch.device, torch.Size),
)


def recipe(target: _Target) -> _Target:
    """Let a budget evict the results of a function whose kernels it cannot see.

    It takes an `autograd.Function`, its `forward`, or a function that is called with gradients
    off. What that returns, saves for backward or leaves on `ctx` may then be evicted, and the
    whole function run again. It has to take every tensor that it reads as an argument: if not, or
    if it turns out not to repeat, its results are kept, and `stats()` says why.

    Raises:
        TypeError: `target` is another kind of class, or cannot be called.
    """
    if isinstance(target, type) and issubclass(target, torch.autograd.Function):
        function: Any = target
        function.forward = staticmethod(recipe(function.forward))
        return cast(_Target, target)
    if isinstance(target, staticmethod):
        return cast(_Target, staticmethod(recipe(target.__func__)))
    if isinstance(target, (type, torch.nn.Module)) or not callable(target):
        raise TypeError(
            f"torch.dtr.recipe takes a function or an autograd.Function, not {target!r}"
        )
    name = getattr(target, "__qualname__", type(target).__name__).rpartition("<locals>.")[2]
    name = re.sub(r"[^\w.<>]", "_", name)  # A trace has it as it is.

    @functools.wraps(target)
    def as_recipe(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not _C.is_active():
            return target(*args, **kwargs)
        return _call(name, target, args, kwargs)

    return cast(_Target, as_recipe)


def _call(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
    context = args[0] if args and isinstance(args[0], FunctionCtx) else None
    leaves, structure = pytree.tree_flatten((args[context is not None :], kwargs))
    tensors = tensors_among(leaves)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        # Autograd saves what is made inside, so that has to be recorded operator by operator.
        return function(*args, **kwargs)
    needs_grad = getattr(context, "needs_input_grad", None)
    again: Replay | str = "it takes an object"
    if all(isinstance(leaf, _REPLAYABLE) for leaf in leaves):
        again = functools.partial(_replay, function, Holes(leaves), structure, needs_grad)
    kind = repr([id(function), needs_grad, *map(_kind, leaves)])
    first = functools.partial(function, *args, **kwargs)
    outputs_of = functools.partial(_outputs, context=context)
    return call_as_one(name, kind, tensors, first, outputs_of, again, own=[], trusted=False)


def _kind(value: Any) -> object:
    if isinstance(value, (int, float)):
        return bool(value)
    if isinstance(value, torch.Tensor):
        return torch.Tensor
    return value if isinstance(value, str) else type(value)


def _replay(
    function: Callable[..., Any],
    leaves: Holes,
    structure: pytree.TreeSpec,
    needs_grad: tuple[bool, ...] | None,
    tensors: list[torch.Tensor],
) -> list[torch.Tensor]:
    args, kwargs = pytree.tree_unflatten(leaves.fill(tensors), structure)
    if needs_grad is None:
        return _outputs(function(*args, **kwargs), None)
    context: Any = FunctionCtx()
    context.needs_input_grad = needs_grad
    return _outputs(function(context, *args, **kwargs), context)


# What a stand-in for the context keeps as attributes, and autograd's own does not.
_MARKS = {"to_save", "saved_for_forward", "dirty_tensors", "non_differentiable"}


def _outputs(result: Any, context: FunctionCtx | None) -> list[torch.Tensor]:
    attributes = {} if context is None else vars(context)
    left = [value for name, value in attributes.items() if name not in _MARKS]
    return tensors_among(pytree.tree_leaves((result, getattr(context, "to_save", None), left)))
