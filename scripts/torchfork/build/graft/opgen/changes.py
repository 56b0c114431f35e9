"""What the stack changes about operators, as torchgen understands them.

Both yaml files are parsed whole, before and after. So a wrong entry fails as it would in a source
build, autograd nodes get the names that they would get there, and a formula also reaches the
operators that borrow it: the in-place, `_copy` and `_foreach` forms.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path

from tools.autograd.gen_inplace_or_view_type import use_derived
from tools.autograd.gen_python_functions import should_generate_py_binding
from tools.autograd.load_derivatives import load_derivatives
from torchgen.api.autograd import (
    NativeFunctionWithDifferentiabilityInfo,
    match_differentiability_info,
)
from torchgen.gen import parse_native_yaml
from torchgen.model import (
    BackendIndex,
    BackendMetadata,
    DispatchKey,
    NativeFunction,
    SchemaKind,
    Variant,
)

# What follows from an entry's `dispatch:` section or its place in the file.
_DERIVED_FIELDS = ("loc", "is_abstract", "has_composite_")


@dataclass(frozen=True)
class Declarations:
    """One state of native_functions.yaml and derivatives.yaml."""

    operators: dict[str, NativeFunctionWithDifferentiabilityInfo]
    backends: dict[DispatchKey, BackendIndex]

    @classmethod
    def load(cls, aten: Path, autograd: Path) -> Declarations:
        native = str(aten / "native/native_functions.yaml"), str(aten / "native/tags.yaml")
        parsed = parse_native_yaml(*native)
        derivatives, _ = load_derivatives(str(autograd / "derivatives.yaml"), *native)
        matched = match_differentiability_info(parsed.native_functions, derivatives)
        return cls({str(op.func.func.name): op for op in matched}, parsed.backend_indices)

    def kernels(self, name: str) -> dict[DispatchKey, BackendMetadata]:
        if name not in self.operators:
            return {}
        operator = self.operators[name].func.func.name
        return {k: b.index[operator] for k, b in self.backends.items() if operator in b.index}

    def autograd(self, name: str) -> dict[str, object]:
        """Map each of an operator's autograd keys to all that its kernel is generated from."""
        operator = self.operators.get(name)
        if operator is None or not use_derived(operator):
            return {}
        if not operator.info:
            return {"Default": None}
        # `func` holds a line number.
        return {key: replace(info, func=None) for key, info in operator.info.items()}


@dataclass(frozen=True)
class Changes:
    added: list[NativeFunction]
    kernels: dict[DispatchKey, list[NativeFunction]]
    autograd: list[NativeFunctionWithDifferentiabilityInfo]  # each with its changed keys only

    def unbound(self) -> list[str]:
        """Name the new operators to which a source build gives a Python function too."""
        return [str(f.func.name) for f in self.added if should_generate_py_binding(f)]

    def formulas(self) -> dict[str, list[str]]:
        return {
            str(operator.func.func.name): [
                derivative.formula
                for info in (operator.info or {}).values()
                for derivative in (*info.derivatives, *info.forward_derivatives)
            ]
            for operator in self.autograd
        }


def find(before: Declarations, after: Declarations) -> Changes:
    found = Changes([], {}, [])
    for name, operator in after.operators.items():
        if name not in before.operators:
            found.added.append(operator.func)
        for key, _ in after.kernels(name).items() - before.kernels(name).items():
            found.kernels.setdefault(key, []).append(operator.func)
        old = before.autograd(name)
        if keys := [k for k, new in after.autograd(name).items() if k not in old or old[k] != new]:
            if operator.info:
                info = {key: operator.info[key] for key in keys}
                operator = replace(operator, info=info)
            found.autograd.append(operator)
    return found


def refusals(before: Declarations, after: Declarations) -> list[tuple[str, str]]:
    """Return each operator whose change a graft cannot honour, with the reason."""
    return [
        (name, reason)
        for name in before.operators | after.operators
        for reason in _reasons(name, before, after)
    ]


def _reasons(name: str, before: Declarations, after: Declarations) -> Iterator[str]:
    if name not in after.operators:
        yield "it is removed, but upstream's libraries define it"
        return
    new = after.operators[name].func
    if name not in before.operators:
        yield from _needs_other_generators(new)
        if Variant.method in new.variants:
            yield "it is a new method, but upstream's libraries define the Tensor class"
        return

    old = before.operators[name].func
    if old.func != new.func:
        yield f"its signature changes, but upstream's libraries are compiled for {old.func}"
        return
    for field in fields(new):
        is_changed = getattr(old, field.name) != getattr(new, field.name)
        if is_changed and not field.name.startswith(_DERIVED_FIELDS):
            yield f"its `{field.name}` changes, which upstream's libraries have compiled in"

    removed = before.kernels(name).keys() - after.kernels(name).keys()
    if new.has_composite_explicit_autograd_kernel:  # which the dispatcher prefers
        removed.discard(DispatchKey.CompositeImplicitAutograd)
    for key in sorted({*map(str, removed), *(before.autograd(name).keys() - after.autograd(name))}):
        key = "Autograd" if key == "Default" else key
        yield f"it loses its {key} kernel, but a registered kernel cannot be removed"

    is_structured = new.structured or new.structured_delegate is not None
    if is_structured and before.kernels(name) != after.kernels(name):
        yield "a kernel changes, but upstream's libraries hold the classes of structured kernels"
    elif new.is_abstract and not old.is_abstract:
        yield from _needs_other_generators(new)


def _needs_other_generators(function: NativeFunction) -> Iterator[str]:
    if function.structured or function.structured_delegate is not None:
        yield "it is structured, and a graft generates no structured kernels"
    elif function.is_abstract and (
        function.is_view_op or function.func.kind() != SchemaKind.functional
    ):
        yield "it is a view or writes to an argument, and a graft generates no kernels for that"
    if function.is_abstract and function.func.arguments.tensor_options is not None:
        yield "it is a factory, and a graft generates no BackendSelect kernels"
