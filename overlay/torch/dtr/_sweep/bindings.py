"""What variables, attributes and items name, and making them name it again."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any

from torch.dtr._sweep.reach import CONTAINERS, Global, is_library

UNBOUND = object()
"""The value of a name that has none."""
ITEMS = object()
"""The one key of a list, set or deque. Its value is a list of all the items."""


def read(holder: Any) -> dict[Any, Any]:
    """Return what can be rebound in `holder`. An object's `__dict__` is a holder of its own."""
    kind = type(holder)
    if kind is Global:
        return {holder.name: holder.namespace.get(holder.name, UNBOUND)}
    if issubclass(kind, type):
        return {} if is_library(vars(holder).get("__module__")) else dict(vars(holder))
    bindings = {slot: _read_slot(holder, slot) for slot in _slots(kind)}
    if issubclass(kind, dict):
        # In one call, because another thread may be changing it.
        bindings.update(list(dict.items(holder)))
    elif issubclass(kind, CONTAINERS):
        base: Any = next(base for base in CONTAINERS if issubclass(kind, base))
        bindings[ITEMS] = list(base.__iter__(holder))
    return bindings


def write(holder: Any, key: Any, value: Any) -> None:
    """Bind a key that `read` gives, past any `__setattr__`: that of a frozen dataclass, say."""
    kind = type(holder)
    if key is ITEMS:
        holder.clear()
        (holder.update if issubclass(kind, set) else holder.extend)(value)
    elif issubclass(kind, type):
        type.__delattr__(holder, key) if value is UNBOUND else type.__setattr__(holder, key, value)
    elif any(key is slot for slot in _slots(kind)):
        key.__delete__(holder) if value is UNBOUND else key.__set__(holder, value)
    else:
        mapping = holder.namespace if kind is Global else holder
        mapping.__delitem__(key) if value is UNBOUND else mapping.__setitem__(key, value)


def is_same(key: Any, one: Any, other: Any) -> bool:
    """Compare two values of a key by identity."""
    return [*map(id, one)] == [*map(id, other)] if key is ITEMS else one is other


def describe(holder: Any, key: Any) -> str:
    if key is ITEMS:
        return f"a {type(holder).__name__}"
    if type(holder) is types.CellType:
        return "a variable of a closure"
    return repr(key.__name__ if type(key) is types.MemberDescriptorType else key)


def _slots(kind: type) -> Iterator[Any]:
    if kind is types.CellType:
        yield vars(kind)["cell_contents"]
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            yield from (v for v in vars(base).values() if type(v) is types.MemberDescriptorType)


def _read_slot(holder: object, slot: Any) -> object:
    with contextlib.suppress(AttributeError, ValueError, TypeError):
        return slot.__get__(holder)
    return UNBOUND
