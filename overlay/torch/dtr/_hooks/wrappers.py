"""The Python code that Inductor generates around its kernels, made to launch them through us.

See Note [Launches]. Inductor's own functions are left as they are, and nothing is compiled again:
we make a twin from the same text, over the same kernels. Code with a call that is not known here
gets no twin.
"""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.dtr import _C

Run = Callable[[list[Any]], Any]

# These are operators, or touch no tensor's memory.
_HARMLESS = re.compile(
    r"(extern_kernels|aten|math|torch\.ops(?!\.inductor\.))\..*|torch\.cuda\.(_DeviceGuard|set_device)"
    r"|assert_\w+|empty_strided(_cpu|_cuda)?|reinterpret_tensor"
    r"|copy_if_misaligned|get_raw_stream|grid|RuntimeError|abs|bool|float|int|len|max|min|round"
)
# Templates and users' kernels do not tell by their names which arguments they write to.
_PLAIN_TRITON = re.compile(r"@triton_heuristics\.(pointwise|\w*reduction|foreach|split_scan)\(")
_RACES = re.compile(
    r"atomic_add(?!_found)|decoupled_lookback"
    # Two threads may store to one index, if that is data.
    r"|tl\.store\(\w+ \+ \(.*\btmp\d.*\), tmp\d"
    r"|#pragma omp(?s:.*)out_ptr\d+(\[| \+ )[^]=;]*\btmp\d"
)
_TWIN = "torch_dtr_twin"


def is_generated(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of Inductor's code."""
    return "empty_strided_cpu" in namespace and "reinterpret_tensor" in namespace


def races(source: str) -> bool:
    """Whether the result of generated code may depend on the order of its threads."""
    return _RACES.search(source) is not None


def twin_of(graph: Any) -> Run | None:
    """Return what runs a compiled graph kernel by kernel on aligned inputs, if anything can."""
    function = graph.current_callable
    if getattr(function, "__qualname__", "").startswith("align_inputs_from_check_idxs."):
        function = inspect.getclosurevars(function).nonlocals.get("model")
    namespace = getattr(function, "__globals__", {})
    if not is_generated(namespace) or namespace.get("call") != function:
        return None
    if _TWIN not in namespace:
        namespace[_TWIN] = _make_twin(graph.source_code, namespace)
    return namespace[_TWIN]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Kernel:
    """What the source of a kernel tells. `parameters` are their declarations."""

    parameters: list[str]
    is_triton: bool
    races: bool

    def reads(self) -> list[bool]:
        return [bool(re.search(r"^const |\bin_ptr\d", each)) for each in self.parameters]

    def outputs_among(self, arguments: list[ast.expr]) -> list[ast.expr]:
        pairs = zip(self.parameters, arguments, strict=False)
        return [argument for each, argument in pairs if re.search(r"\bout_ptr\d", each)]


def _kernels_of(module: ast.Module) -> Iterator[tuple[str, _Kernel]]:
    for statement in module.body:
        match statement:
            case ast.Assign(
                [ast.Name(name)],
                ast.Call(
                    ast.Attribute(ast.Name("async_compile"), language),
                    [first, ast.Constant(str(source))],
                ),
            ):
                is_triton = language == "triton" and _PLAIN_TRITON.search(source) is not None
                if not is_triton and language != "cpp_pybinding":
                    continue
                start = f"def {ast.literal_eval(first)}" if is_triton else r"\bvoid\s+kernel"
                if signature := re.search(start + r"\(([^()]*)\)", source):
                    parameters = [each.strip() for each in signature[1].split(",")]
                    yield name, _Kernel(parameters, is_triton, races(source))


def _make_twin(source: str, namespace: dict[str, Any]) -> Run | None:
    module = ast.parse(source)
    kernels = dict(_kernels_of(module))
    functions = _functions_called(module, kernels)
    if functions is None:
        return None
    lines = source.split("\n")
    for node in [node for function in functions for node in ast.walk(function)]:
        if isinstance(node, ast.stmt) and hasattr(node, "body"):
            node.body = list(_without_recycling(node.body, lines, kernels))

    twin = namespace | {
        name: functools.partial(_C.make_blank, namespace[name])
        for name in ("empty_strided_cpu", "empty_strided_cuda")
    }
    twin |= {"copy_if_misaligned": lambda tensor: tensor, "_layout": _layout, "_blank": _blank}
    for name, kernel in kernels.items():
        function = namespace[name].run if kernel.is_triton else namespace[name]
        twin[name] = _C.Kernel(f"inductor::{name}", function, kernel.reads(), kernel.races)
    code = ast.fix_missing_locations(ast.Module([*functions], []))
    exec(compile(code, namespace["__file__"], "exec", dont_inherit=True), twin)
    call: Run = twin["call"]
    return functools.partial(call, None) if inspect.ismethod(namespace["call"]) else call


def _functions_called(
    module: ast.Module, kernels: dict[str, _Kernel]
) -> list[ast.FunctionDef] | None:
    """`call` and the subgraphs that it reaches, unless one of them calls what is not known."""
    scopes = [module, *(node for node in module.body if isinstance(node, ast.ClassDef))]
    statements = (node for scope in scopes for node in scope.body)
    defined = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    if "call" not in defined:
        return None
    launches = {name + ".run" * kernel.is_triton for name, kernel in kernels.items()}
    reached = [defined.pop("call")]
    subgraphs = set(defined)
    for function in reached:
        nodes = list(ast.walk(function))
        names = (node for node in nodes if isinstance(node, ast.Name))
        variables = {"args", *(name.id for name in names if isinstance(name.ctx, ast.Store))}
        for callee in {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}:
            is_method = "." in callee and re.split(r"\W", callee)[0] in variables
            if callee in defined:
                reached.append(defined.pop(callee))
            elif not (is_method or callee in launches | subgraphs or _HARMLESS.fullmatch(callee)):
                return None
    return reached


def _without_recycling(
    body: list[ast.stmt], lines: list[str], kernels: dict[str, _Kernel]
) -> Iterator[ast.stmt]:
    """Give a buffer new memory where Inductor gives it that of a dead one.

    A write to that would seem to need the dead value, and so would each replay.
    """
    for place, statement in enumerate(body):
        yield statement
        match body[max(place - 1, 0)], statement:
            case ast.Assign([ast.Name(name)]) as renaming, ast.Delete() if (
                renaming.lineno == statement.lineno
                and lines[statement.lineno - 1].endswith("# reuse")
                and _is_next_an_output(name, body, place + 1, kernels)
            ):
                # The old memory is freed between the two.
                renewal = ast.parse(f"{name} = _layout({name}); {name} = _blank(*{name})")
                yield from ast.increment_lineno(renewal, statement.lineno - 1).body


def _is_next_an_output(
    name: str, body: list[ast.stmt], start: int, kernels: dict[str, _Kernel]
) -> bool:
    """Whether the next mention of a buffer is as a result, as opposed to an update in place."""
    for place in range(start, len(body)):
        nodes = ast.walk(body[place])
        mentions = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
        match body[place]:
            case _ if not mentions:
                continue
            case ast.Expr(ast.Call(callee, arguments, keywords)):
                outputs = [keyword.value for keyword in keywords if keyword.arg == "out"]
                if kernel := kernels.get(ast.unparse(callee).removesuffix(".run")):
                    outputs = kernel.outputs_among(arguments)
                return all(mention in outputs for mention in mentions)
        break
    return False


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _blank(
    shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
    return _C.make_blank(allocate, tuple(shape), strides, dtype)
