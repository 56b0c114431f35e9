"""Records the graph of a real step, with measured costs."""

import time
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from policy.graphs import Graph


def _storages(values: object) -> list[torch.UntypedStorage]:
    tensors = [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
    return [tensor.untyped_storage() for tensor in tensors]


class Recorder(TorchDispatchMode):
    """Follows the runtime's main rules only: views are free, and gradients are kept."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self._values: dict[int, int] = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        start = time.perf_counter()
        result = operator(*args, **kwargs or {})
        cost = time.perf_counter() - start

        node = torch._C._current_autograd_node()
        arguments = _storages((args, kwargs))
        for storage in arguments:
            if id(storage) not in self._values:
                self._name(storage, self.graph.constant())
        inputs = [self._values[id(storage)] for storage in arguments]
        in_place = operator._schema.is_mutable
        outputs = arguments[:1] if in_place else _storages(result)
        outputs = [storage for storage in outputs if in_place or id(storage) not in self._values]
        if outputs:
            sizes = [storage.nbytes() for storage in outputs]
            names = self.graph.call(cost, inputs, sizes, in_place, backward=node is not None)
            for storage, name in zip(outputs, names, strict=True):
                self._name(storage, name)
        if isinstance(node, torch._C._functions.AccumulateGrad):
            for storage in _storages(result):
                self.graph.keep(self._values[id(storage)])
        return result

    def _name(self, storage: torch.UntypedStorage, name: int) -> None:
        key = id(storage)
        if key not in self._values:
            weakref.finalize(storage, lambda: self.graph.free(self._values.pop(key)))
        self._values[key] = name
