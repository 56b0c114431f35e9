"""Finding the objects that a function can reach, and so may change."""

from __future__ import annotations

import collections
import contextlib
import enum
import gc
import inspect
import io
import logging
import queue
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import Dataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

CONTAINERS = (dict, list, set, collections.deque)

# The global variables of these hold no model.
_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy"}
# These hold nothing, or lead to the whole process, or belong to other threads.
_DEAD_ENDS = (
    *(str, bytes, int, float, type(None)),
    *(types.ModuleType, types.FrameType, types.CodeType, logging.Logger, io.IOBase),
    *(threading.Thread, queue.Queue, queue.SimpleQueue, _BaseDataLoaderIter),
)


class Place(enum.Enum):
    """Where an object was found."""

    STATE = enum.auto()
    """In a weight, or an object with a `state_dict`: a module, optimizer, scheduler or scaler."""
    DATASET = enum.auto()
    ELSEWHERE = enum.auto()


class Global(NamedTuple):
    """A global variable that some function names."""

    namespace: dict[str, Any]
    name: str


def reach(root: object, dead_ends: tuple[type, ...] = _DEAD_ENDS) -> Iterator[tuple[Any, Place]]:
    """Yield what `root` leads to, nearest first, once for each kind of place that it is in.

    Types are tested with `type()`, because `isinstance` would wake proxies and lazy objects.
    """
    # Holding each object keeps its id from naming another.
    seen: dict[tuple[int, Place], object] = {}
    pending = collections.deque([(root, Place.ELSEWHERE)])
    while pending:
        value, place = pending.popleft()
        kind = type(value)
        if _is_state(value):
            place = Place.STATE
        elif Dataset in kind.__mro__:
            place = Place.DATASET
        elif place is Place.STATE and not issubclass(kind, (*CONTAINERS, tuple, torch.Tensor)):
            place = Place.ELSEWHERE
        if (id(value), place) not in seen:
            seen[id(value), place] = value
            yield value, place
            pending.extend((v, place) for v in _held(value) if not issubclass(type(v), dead_ends))


def tensors_held_by(value: object) -> Iterator[torch.Tensor]:
    """Yield the tensors that are part of `value`, and not those that its code names."""
    if not issubclass(type(value), _DEAD_ENDS):
        found = reach(value, dead_ends=(*_DEAD_ENDS, type, Global))
        yield from (part for part, _ in found if issubclass(type(part), torch.Tensor))


def _is_state(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return value.is_leaf and value.requires_grad
    return hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")


def _held(value: Any) -> Iterator[object]:
    kind = type(value)
    if kind is Global:
        yield value.namespace.get(value.name)
    elif kind is types.FunctionType:
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__)
        if not is_library(value.__globals__.get("__name__")):
            yield from _globals_named_by(value)
    elif kind is types.GeneratorType:
        yield from inspect.getgeneratorlocals(value).values()
        yield from gc.get_referents(value)
    elif issubclass(kind, type):
        if not is_library(vars(value).get("__module__")):
            yield from (*vars(value).values(), *value.__bases__)
    else:
        with contextlib.suppress(AttributeError, TypeError):
            yield object.__getattribute__(value, "__dict__")
        yield from gc.get_referents(value)
        # The collector does not see what C++ holds.
        if issubclass(kind, torch.Tensor) and value.is_leaf:
            yield value.grad
        elif issubclass(kind, torch.jit.ScriptModule):
            yield from (*value.parameters(), *value.buffers())


def _globals_named_by(function: types.FunctionType) -> Iterator[Global]:
    """Yield `model` and `config.model` too, if `config` is a Python module."""
    names = dict.fromkeys(_names_in(function.__code__))
    namespaces = [function.__globals__]

    def search_too(module: object) -> None:
        if issubclass(type(module), types.ModuleType):
            found = object.__getattribute__(module, "__dict__")
            if not is_library(found.get("__name__")) and all(found is not n for n in namespaces):
                namespaces.append(found)

    for name in names:
        search_too(sys.modules.get(name))  # It may be imported inside the function.
    for namespace in namespaces:
        for name in names:
            # The function may be about to make a global of its own.
            if (name in namespace or namespace is namespaces[0]) and not name.startswith("__"):
                search_too(namespace.get(name))
                yield Global(namespace, name)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def is_library(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] in _LIBRARIES
