"""Saving the state of training that a step can reach, and putting it back."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.dtr._sweep.reach import CONTAINERS, Global, Place, reach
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


class _Snapshot:
    def __init__(self, step: Callable[[], object]) -> None:
        self._tensors: dict[int, SavedDense | SavedOther] = {}
        self._uncopied: list[tuple[torch.Tensor, int]] = []
        self._undo: list[Callable[[], object]] = []
        # The tensors that were put back, for as long as it takes to bind them to their names.
        self._restored: dict[int, torch.Tensor] = {}

        with torch._C.DisableTorchFunction(), torch.no_grad():
            found = list(reach(step))
            self._save_tensors(found)
        for value, place in found:
            self._save_generator(value)
            if place is Place.STATE:
                self._save_whole(value)
            elif place is Place.ELSEWHERE:
                self._save_bindings(value)
        self._save_default_generators()

    def restore(self) -> None:
        with torch._C.DisableTorchFunction(), torch.no_grad():
            self._restored = {key: saved.restore() for key, saved in self._tensors.items()}
            for undo in self._undo:
                undo()
        self._restored = {}
        torch.clear_autocast_cache()

    def warn_of_losses(self) -> None:
        shapes = [tuple(t.shape) for t, version in self._uncopied if version_of(t) != version]
        if shapes:
            warnings.warn(
                f"torch.dtr.sweep could not restore {len(shapes)} tensor(s) that the step wrote "
                f"to, the first of shape {shapes[0]}: they were taken for data, and not copied. "
                "Make them buffers of a module, or copy them yourself.",
                stacklevel=5,
            )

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

    def _hold(self, value: object) -> Callable[[], Any]:
        """Return a function that gives `value` back, and does not keep a saved tensor alive."""
        key = id(value)
        if key in self._tensors:
            return lambda: self._restored[key]
        return lambda: value

    def _set_gradient(self, key: int, requires_grad: bool, gradient: Callable[[], Any]) -> None:
        leaf = self._restored[key]
        if leaf.requires_grad != requires_grad:
            leaf.requires_grad = requires_grad
        leaf.grad = gradient()

    def _save_whole(self, value: Any) -> None:
        """Save a part of a module, an optimizer or the like. Its attributes are a `dict` too."""
        kind = type(value)
        if issubclass(kind, dict):
            self._later(_refill_dict, value, {k: self._hold(v) for k, v in value.items()})
        elif issubclass(kind, CONTAINERS):
            self._later(_refill, value, [self._hold(item) for item in value])
        elif issubclass(kind, torch.nn.modules.lazy.LazyModuleMixin):
            self._later(object.__setattr__, value, "__class__", kind)

    def _save_bindings(self, value: Any) -> None:
        """Save which tensors the variables, attributes and items outside such objects name."""
        kind = type(value)
        if kind is types.CellType:
            with contextlib.suppress(ValueError):  # An empty cell.
                if id(value.cell_contents) in self._tensors:
                    held = self._hold(value.cell_contents)
                    self._later(lambda: setattr(value, "cell_contents", held()))
        elif kind is Global:
            self._save_items(value.namespace, {value.name: value.namespace[value.name]})
        elif issubclass(kind, dict):
            self._save_items(value, value)
        elif kind is list and value and all(id(item) in self._tensors for item in value):
            self._save_whole(value)

    def _save_items(self, mapping: dict[Any, Any], items: dict[Any, Any]) -> None:
        # A copy, because the dictionary may be one that another thread is changing.
        held = {k: self._hold(v) for k, v in list(dict.items(items)) if id(v) in self._tensors}
        if held:
            self._later(_rebind, mapping, held)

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


def _rebind(mapping: dict[Any, Any], held: dict[Any, Callable[[], Any]]) -> None:
    for key, value in held.items():
        if dict.get(mapping, key, held) is not value():
            mapping[key] = value()


def _refill_dict(mapping: dict[Any, Any], held: dict[Any, Callable[[], Any]]) -> None:
    if [*map(id, mapping)] != [*map(id, held)]:
        mapping.clear()
    _rebind(mapping, held)


def _refill(container: Any, held: list[Callable[[], Any]]) -> None:
    items = [item() for item in held]
    if [*map(id, container)] != [*map(id, items)]:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)
