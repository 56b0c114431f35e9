"""The operators that `native_functions.yaml` declares.

Upstream's own parser is not used: it would run unreviewed code in a job that holds a token.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torchfork.util import yamlfile

_OPTIONS = re.compile(r"\*, .*ScalarType\?? dtype\b.*Layout\?? layout\b.*Device\?? device\b.*pin_m")


@dataclass(frozen=True)
class Argument:
    text: str  # such as `Tensor(a!)? out=None`

    @property
    def name(self) -> str:
        return self.text.partition("=")[0].rpartition(" ")[2]

    @property
    def type(self) -> str:
        return self.text.partition("=")[0].rpartition(" ")[0]


@dataclass(frozen=True)
class Operator:
    schema: str
    tags: frozenset[str]
    generated: tuple[str, ...]  # the variants that upstream derives from it, such as NAME.out
    keys: frozenset[str]  # the dispatch keys that have a kernel

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]

    @property
    def base(self) -> str:
        return self.name.partition(".")[0]

    @property
    def arguments(self) -> list[Argument]:
        inside = self.schema.rpartition(") -> ")[0].partition("(")[2]
        return [Argument(text) for text in inside.split(", ") if text not in ("", "*")]

    @property
    def results(self) -> str:
        return self.schema.rpartition(") -> ")[2]

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(argument.name for argument in self.arguments if "!" in argument.type)

    @property
    def takes_tensors(self) -> bool:
        return any("Tensor" in argument.type for argument in self.arguments)

    @property
    def is_seeded(self) -> bool:
        return "nondeterministic_seeded" in self.tags

    @property
    def is_random(self) -> bool:
        """Whether it is tagged as random, or else looks it."""
        draws_mask = "backward" not in self.base and " dropout_p" in self.schema
        return (
            self.is_seeded
            or draws_mask
            or re.search(r"(^|_)(philox|rand(n|int|om|perm)?)(_|$)", self.base) is not None
            or any(argument.type.startswith("Generator") for argument in self.arguments)
        )

    @property
    def is_composite(self) -> bool:
        """Whether it only calls other operators, on the CPU and on CUDA."""
        return "CompositeImplicitAutograd" in self.keys and not self.keys & {"CPU", "CUDA"}

    @property
    def is_factory(self) -> bool:
        """Whether upstream gives it a BackendSelect kernel: see torchgen's needs_backend_select."""
        copies_options = self.base.endswith("_like") or self.base.startswith("new_")
        return not copies_options and _OPTIONS.search(self.schema) is not None


def parse_operators(text: str) -> dict[str, Operator]:
    """Return the operators by name. Raises ValueError if the file is not of the known shape."""
    try:
        operators = list(map(_parse_entry, yamlfile.parse(text)))
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"not a list of operators: {error}") from None
    return {operator.name: operator for operator in operators}


def all_names(operators: Mapping[str, Operator]) -> set[str]:
    return {name for each in operators.values() for name in (each.name, *each.generated)}


def _parse_entry(entry: dict[str, Any]) -> Operator:
    keys = {key for row in entry.get("dispatch") or () for key in _words(row)}
    if entry.keys() & {"structured", "structured_delegate"}:
        keys.add("CPU")
    elif "dispatch" not in entry:
        keys.add("CompositeImplicitAutograd")
    return Operator(
        schema=" ".join(entry["func"].split()),
        tags=frozenset(_words(entry.get("tags", ""))),
        generated=tuple(_words(entry.get("autogen", ""))),
        keys=frozenset(keys),
    )


def _words(value: str | list[str]) -> list[str]:
    return (value if isinstance(value, str) else " ".join(value)).replace(",", " ").split()
