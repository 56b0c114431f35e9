"""Finding the tensors in TorchScript's objects, which Python's collector cannot see into."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch


def tensors_in(root: object) -> Iterator[torch.Tensor]:
    """Yield the attributes and constants of the modules, functions and graphs in `root`."""
    seen: dict[int, object] = {}
    stack = [root]
    while stack:
        value = stack.pop()
        if isinstance(value, torch.Tensor):
            yield value
        elif id(value) not in seen:
            seen[id(value)] = value
            stack.extend(_parts(value))


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, (list, tuple)):
        yield from value
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, torch._C.ScriptModule):
        members = torch._C._jit_debug_module_iterators(value)
        yield from (members["named_attributes"], members["named_children"])
        yield from (value._get_method(name).inlined_graph for name in value._method_names())
    elif isinstance(value, torch._C.ScriptFunction):
        yield value.inlined_graph
    elif isinstance(value, torch._C.Graph):
        yield from value.findAllNodes("prim::Constant")
        yield from value.findAllNodes("onnx::Constant")
    elif isinstance(value, torch._C.Node):
        for name in value.attributeNames():
            if value.kindOf(name) == "t":
                yield value.t(name)
            elif value.kindOf(name) == "ival" and "Tensor" in str(value.output().type()):
                yield value.output().toIValue()
    elif torch.jit._state._get_script_class(type(value)) is not None:
        yield vars(value)
