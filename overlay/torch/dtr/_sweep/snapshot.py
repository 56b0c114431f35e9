"""Saving the state of training that a step can reach, and putting it back."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.dtr._sweep import bindings
from torch.dtr._sweep.reach import Place, reach, tensors_held_by
from torch.dtr._sweep.saved import SavedDense, SavedOther, SavedStorage, is_dense, version_of

# Tensors outside modules and optimizers may be a whole data set. They are copied, nearest first,
# up to the size of the state and this much more.
LOOSE_BYTES = 1 << 30


@contextlib.contextmanager
def preserving(step: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """Put back at the end what `step` can change. Yield a function that does so at once."""
    snapshot = _Snapshot(step)
    try:
        yield snapshot.restore
    finally:
        interrupt = None
        while True:
            try:
                snapshot.restore()
                break
            except KeyboardInterrupt as error:
                interrupt = error  # It must not leave a model half restored.
        if interrupt is not None:
            raise interrupt
        snapshot.warn_of_losses()


class _Saved(NamedTuple):
    """Stands for a saved tensor, and does not keep it alive."""

    key: int


class _Snapshot:
    def __init__(self, step: Callable[[], object]) -> None:
        self._tensors: dict[int, SavedDense | SavedOther] = {}
        self._uncopied: list[tuple[torch.Tensor, int]] = []
        self._undo: list[Callable[[], object]] = []
        self._state: list[tuple[Any, dict[Any, Any]]] = []
        self._others: list[tuple[Any, dict[Any, Any]]] = []
        self._suspended: list[tuple[Any, list[weakref.ref[torch.Tensor]]]] = []
        # The names that have gained a tensor, and were left so.
        self._left: list[str] = []
        # The tensors that were put back, for as long as it takes to bind them to their names.
        self._restored: dict[int, torch.Tensor] = {}

        with torch._C.DisableTorchFunction(), torch.no_grad():
            found = list(reach(step))
            self._save_tensors(found)
            for value, place in found:
                self._save_generator(value)
                if place is not Place.DATASET:
                    self._save_bindings(value, place)
        self._save_default_generators()

    def restore(self) -> None:
        with torch._C.DisableTorchFunction(), torch.no_grad():
            self._restored = {key: saved.restore() for key, saved in self._tensors.items()}
            for undo in self._undo:
                undo()
            self._rebind_state()
            self._rebind_others()
        self._restored = {}
        torch.clear_autocast_cache()

    def warn_of_losses(self) -> None:
        losses = []
        if shapes := [tuple(t.shape) for t, version in self._uncopied if version_of(t) != version]:
            losses.append(
                f"{len(shapes)} tensor(s) that the step wrote to, the first of shape {shapes[0]}: "
                "they were taken for data, and not copied. Make them buffers of a module, or copy "
                "them yourself."
            )
        if self._left:
            losses.append(
                f"{', '.join(dict.fromkeys(self._left))}, where the step has put tensors: it also "
                "changes plain values, such as a flag or a count, which may tell it that they are "
                "there. Keep both in a module, or reset them yourself."
            )
        for iterator, before in self._suspended:
            if {id(t) for t in tensors_held_by(iterator)} != {id(ref()) for ref in before}:
                name = getattr(iterator, "__qualname__", type(iterator).__name__)
                losses.append(
                    f"the iterator {name}, which holds other tensors now: it cannot be wound back. "
                    "Make it anew, and give the step one fixed batch."
                )
        for loss in losses:
            warnings.warn(f"torch.dtr.sweep could not restore {loss}", stacklevel=5)

    def _later(self, function: Callable[..., object], *arguments: object) -> None:
        self._undo.append(functools.partial(function, *arguments))

    def _save_tensors(self, found: list[tuple[Any, Place]]) -> None:
        tensors = [(v, place) for v, place in found if issubclass(type(v), torch.Tensor)]
        state = [tensor for tensor, place in tensors if place is Place.STATE]
        loose = [tensor for tensor, place in tensors if place is Place.ELSEWHERE]

        storages: dict[torch.UntypedStorage, SavedStorage] = {}
        for tensor in state:
            self._save_tensor(tensor, storages)
        room = LOOSE_BYTES + sum(storage.nbytes() for storage in storages)
        for tensor in loose:
            is_new = is_dense(tensor) and tensor.untyped_storage() not in storages
            size = tensor.untyped_storage().nbytes() if is_new else 0
            if size <= room:
                room -= size
                self._save_tensor(tensor, storages)
            else:
                self._uncopied.append((tensor, version_of(tensor)))
        data = [t for t, place in tensors if place is Place.DATASET and id(t) not in self._tensors]
        self._uncopied += [(tensor, version_of(tensor)) for tensor in data]
        for leaf in (tensor for tensor in state if tensor.is_leaf):
            self._later(self._set_gradient, id(leaf), leaf.requires_grad, self._hold(leaf.grad))

    def _save_tensor(
        self, tensor: torch.Tensor, storages: dict[torch.UntypedStorage, SavedStorage]
    ) -> None:
        if id(tensor) in self._tensors:
            return
        if not is_dense(tensor):
            self._tensors[id(tensor)] = SavedOther(tensor)
            return
        storage = tensor.untyped_storage()
        if storage not in storages:
            storages[storage] = SavedStorage(storage)
        self._tensors[id(tensor)] = SavedDense(tensor, storages[storage])

    def _hold(self, value: object, key: object = None) -> Any:
        if key is bindings.ITEMS and isinstance(value, list):
            return [self._hold(item) for item in value]
        return _Saved(id(value)) if id(value) in self._tensors else value

    def _held(self, value: Any, key: object = None) -> Any:
        if key is bindings.ITEMS:
            return [self._held(item) for item in value]
        return self._restored[value.key] if type(value) is _Saved else value

    def _set_gradient(self, key: int, requires_grad: bool, gradient: object) -> None:
        leaf = self._restored[key]
        if leaf.requires_grad != requires_grad:
            leaf.requires_grad = requires_grad
        leaf.grad = self._held(gradient)

    def _save_bindings(self, value: Any, place: Place) -> None:
        kind, found = type(value), bindings.read(value)
        if found or issubclass(kind, dict):
            held = {key: self._hold(item, key) for key, item in found.items()}
            (self._state if place is Place.STATE else self._others).append((value, held))
        if issubclass(kind, torch.nn.modules.lazy.LazyModuleMixin):
            self._later(object.__setattr__, value, "__class__", kind)
        elif kind is types.GeneratorType or kind.__module__ == "itertools":
            self._suspended.append((value, [*map(weakref.ref, tensors_held_by(value))]))

    def _changes(self, holder: Any, held: dict[Any, Any]) -> Iterator[tuple[Any, Any, Any]]:
        """Yield each key that has been rebound, with its old value and its new one."""
        now = bindings.read(holder)
        for key in {**held, **now}:
            old = self._held(held.get(key, bindings.UNBOUND), key)
            new = now.get(key, bindings.UNBOUND)
            if not bindings.is_same(key, old, new):
                yield key, old, new

    def _rebind_state(self) -> None:
        for holder, held in self._state:
            for key, old, _ in self._changes(holder, held):
                bindings.write(holder, key, old)
            _reorder(holder, held)

    def _rebind_others(self) -> None:
        """Outside modules and their like, put back only what has to do with tensors."""
        gains, plain_changed = [], False
        # Farthest first, so that an old value is whole again when it is searched for tensors.
        for holder, held in reversed(self._others):
            for key, old, new in self._changes(holder, held):
                if _has_tensor(old):
                    bindings.write(holder, key, old)
                    if new is bindings.UNBOUND:
                        _reorder(holder, held)
                elif _has_tensor(new):
                    gains.append((holder, key, old))
                else:
                    plain_changed = True
        # After `if first: hidden, first = ..., False`, to take `hidden` away would break the step.
        self._left = [bindings.describe(holder, key) for holder, key, _ in gains if plain_changed]
        if not plain_changed:
            for gain in gains:
                bindings.write(*gain)

    def _save_generator(self, value: Any) -> None:
        kind, numpy = type(value), sys.modules.get("numpy.random")
        if torch.Generator in kind.__mro__:
            self._later(value.set_state, value.get_state())
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            self._later(value.setstate, value.getstate())
        elif numpy and issubclass(kind, numpy.RandomState):
            self._later(value.set_state, value.get_state(legacy=False))
        elif numpy and issubclass(kind, numpy.BitGenerator):
            self._later(setattr, value, "state", value.state)

    def _save_default_generators(self) -> None:
        self._later(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_available():
            self._later(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        self._later(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            self._later(numpy.set_state, numpy.get_state(legacy=False))


def _has_tensor(value: object) -> bool:
    return next(tensors_held_by(value), None) is not None


def _reorder(holder: Any, held: dict[Any, Any]) -> None:
    """Put the entries of a dictionary in their old order."""
    if issubclass(type(holder), dict):
        keys = [key for key in held if dict.__contains__(holder, key)]
        if keys != [key for key in holder if key in held]:
            items = {key: holder[key] for key in keys} | dict(holder)
            holder.clear()
            for key, value in items.items():
                holder[key] = value
