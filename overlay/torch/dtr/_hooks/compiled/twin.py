"""The Python code that Inductor generates around its kernels, made to launch them through us.

See Note [Launches]. Inductor's own functions are left as they are, and nothing is compiled again:
a twin is made from the same text, over the same kernels.
"""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.dtr import _C
from torch.dtr._hooks.compiled import kernels, recycling
from torch.dtr._hooks.compiled.whole import Run

# These are operators, or touch no tensor's memory.
_HARMLESS = re.compile(
    r"(extern_kernels|aten|math|torch\.ops(?!\.inductor\.))\..*"
    r"|assert_\w+|empty_strided(_cpu|_cuda)?(\(.*\)\.as_strided)?|reinterpret_tensor|copy_if_misaligned"
    r"|torch\.cuda\.(_DeviceGuard|set_device)|get_raw_stream|grid|device"
    r"|RuntimeError|abs|bool|float|int|len|max|min|round"
)
_NOT_PYTHON = "Inductor calls its kernels from C++ or through a CUDA graph"


def is_generated(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of Inductor's code."""
    return str(namespace.get("__name__")).startswith("torch._inductor.runtime.compile_tasks.")


def of(graph: Any) -> Run | str:
    """Return what runs a compiled graph kernel by kernel on aligned inputs, or why nothing does."""
    function = graph.current_callable
    if getattr(function, "__qualname__", "").startswith("align_inputs_from_check_idxs."):
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        function = cells["model"].cell_contents if "model" in cells else None
    namespace = getattr(function, "__globals__", {})
    if not is_generated(namespace) or namespace.get("call") != function:
        return _NOT_PYTHON
    if "torch_dtr_twin" not in namespace:
        namespace["torch_dtr_twin"] = _make(graph.source_code, namespace, _fills(graph))
    twin: Run | str = namespace["torch_dtr_twin"]
    return twin


def _fills(graph: Any) -> bool:
    """Whether each new buffer is written whole, as all are that do not come from `empty`."""
    operators = getattr(graph, "inductor_post_grad_graph_str", "")
    return bool(operators) and not re.search(r"\.(new_)?empty", operators)


def _make(source: str, namespace: dict[str, Any], fills: bool) -> Run | str:
    module, lines = ast.parse(source), source.split("\n")
    launched = {kernel.callee: kernel for kernel in kernels.defined_in(module, lines)}
    functions = _functions_reached(module, launched)
    if isinstance(functions, str):
        return functions
    for node in [node for function in functions for node in ast.walk(function)]:
        if isinstance(node, (ast.FunctionDef, ast.With, ast.If)):
            node.body = recycling.undo(node.body, lines, launched)

    scope = namespace | {"Husk": _C.Husk, "copy_if_misaligned": lambda tensor: tensor}
    for device in ("cpu", "cuda"):
        scope[f"empty_strided_{device}"] = functools.partial(_C.make_blank, torch.device(device))
    for kernel in launched.values():
        function = namespace[kernel.name].run if kernel.is_triton else namespace[kernel.name]
        name = f"inductor::{kernel.name}"
        scope[kernel.name] = _C.Kernel(name, function, kernel.reads(), kernel.races, fills)
    code = compile(ast.Module([*functions], []), namespace["__file__"], "exec", dont_inherit=True)
    exec(code, scope)
    call: Callable[..., Any] = scope["call"]
    return functools.partial(call, None) if inspect.ismethod(namespace["call"]) else call


def _functions_reached(
    module: ast.Module, launches: Collection[str]
) -> list[ast.FunctionDef] | str:
    """`call` and its subgraphs, unless one of them calls what is not known."""
    classes = (node for node in module.body if isinstance(node, ast.ClassDef))
    statements = [*module.body, *(node for each in classes for node in each.body)]
    unreached = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    if "call" not in unreached:
        return _NOT_PYTHON
    known = {*launches, *unreached}
    reached = [unreached.pop("call")]
    for function in reached:
        nodes = list(ast.walk(function))
        names = (node for node in nodes if isinstance(node, ast.Name))
        variables = {"args", *(name.id for name in names if isinstance(name.ctx, ast.Store))}
        for callee in (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)):
            is_method = "." in callee and re.split(r"\W", callee)[0] in variables
            if not (is_method or callee in known or _HARMLESS.fullmatch(callee)):
                return f"it is not known what {callee} writes to"
            if callee in unreached:
                reached.append(unreached.pop(callee))
    return reached
