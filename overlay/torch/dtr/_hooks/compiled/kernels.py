"""What the source of Inductor's kernels tells of them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

# Templates and users' kernels do not tell by their names which arguments they write to.
_PLAIN_TRITON = re.compile(r"@triton_heuristics\.(pointwise|\w*reduction|foreach|split_scan)\(")
# Every Triton kernel has a note of whether it has any atomic addition.
_SUMS_IN_ANY_ORDER = re.compile(r"atomic_add(?!_found)|decoupled_lookback")
# Two threads may store to one place, if its index is data.
_SCATTERS_IN_TRITON = re.compile(r"tl\.store\(\w+ \+ \(.*\btmp\d.*\), tmp\d")
_SCATTERS_IN_CPP = re.compile(r"out_ptr\d+\[[^]]*\btmp\d.*\] =|store\(out_ptr\d+ \+ [^,;]*\btmp\d")


@dataclass(frozen=True)
class Kernel:
    """`parameters` are their declarations."""

    name: str
    is_triton: bool
    parameters: list[str]
    races: bool

    @property
    def callee(self) -> str:
        """What generated code calls to launch it."""
        return f"{self.name}.run" if self.is_triton else self.name

    def reads(self) -> list[bool]:
        """For each parameter, whether the kernel is known not to write through it."""
        return [bool(re.search(r"^const |\bin_ptr\d", each)) for each in self.parameters]

    def results_among(self, arguments: list[ast.expr]) -> list[ast.expr]:
        """Those that it does not update in place. It may still write only a part of one."""
        pairs = zip(self.parameters, arguments, strict=False)
        return [argument for each, argument in pairs if re.search(r"\bout_ptr\d", each)]


def races(source: str) -> bool:
    """Whether the result of generated code may depend on the order of its threads."""
    return bool(
        _SUMS_IN_ANY_ORDER.search(source)
        or _SCATTERS_IN_TRITON.search(source)
        or ("#pragma omp parallel" in source and _SCATTERS_IN_CPP.search(source))
    )


def defined_in(module: ast.Module, lines: Sequence[str]) -> Iterator[Kernel]:
    """Those whose writes are known."""
    for name, function, source in _definitions(module, lines):
        is_triton = function is not None
        start = f"def {function}" if is_triton else r"\bvoid\s+kernel"
        if signature := re.search(start + r"\(([^()]*)\)", source):
            parameters = [each.strip() for each in signature[1].split(",")]
            if _PLAIN_TRITON.search(source) if is_triton else all(map(_is_plain, parameters)):
                yield Kernel(name, is_triton, parameters, races(source))


def _is_plain(cpp_parameter: str) -> bool:
    return re.fullmatch(r"[^*]*|.*\* (in|out|in_out)_ptr\d+", cpp_parameter) is not None


def _definitions(module: ast.Module, lines: Sequence[str]) -> Iterator[tuple[str, str | None, str]]:
    """Each kernel's name, that of its function if it is in Triton, and its source."""
    for statement in module.body:
        match statement:
            case ast.Assign(
                [ast.Name(name)],
                ast.Call(
                    ast.Attribute(ast.Name("async_compile"), "triton" | "cpp_pybinding"),
                    [first, ast.Constant(str(source))],
                ),
            ):
                yield name, str(first.value) if isinstance(first, ast.Constant) else None, source
            # From 2.16, Triton's are no longer strings.
            case ast.FunctionDef(name, decorator_list=[first, *_]):
                yield name, name, "\n".join(lines[first.lineno - 1 : statement.end_lineno])
