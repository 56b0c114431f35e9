"""What the DTR runtime will do with an operator, worked out without building it.

The names come from the runtime's own source. The few rules around them follow `Operator.cpp`, and
tests/dtr/test_tracking.py holds them against the built runtime, for every operator.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase

from torchfork.tasks.track.schemas import Operator, all_names

_FOLDER = "torch/csrc/dtr/"
_LIST = re.compile(r"\bNames\s+(\w+)\s*=\s*\{([^{}]*)\}")
_UNNAMED = re.compile(r'\bmatches\(\s*[\w.()]+,\s*\{([^{}]*)\}|\bbase == ("\w+")|("aten::[\w.]+")')


class Handling(Enum):
    REPLAYED = "replayed"
    RACING = "racing"  # replayed, except where its threads could give another result
    KEPT = "kept"  # it runs once, and its results stay in memory
    QUERY = "query"  # its arguments are restored, and it makes no tensor
    COMPOSITE = "composite"  # the runtime sees its parts
    VIEW = "view"  # it touches no memory
    FACTORY = "factory"  # the runtime sees what fills its result
    UNSEEN = "unseen"  # it takes no tensor and makes none


def without_comments(source: str) -> str:
    return re.sub(r"(?s)//[^\n]*|/\*.*?\*/", "", source)


@dataclass(frozen=True)
class Runtime:
    key: str  # the dispatch key that it borrows
    lists: Mapping[str, tuple[str, ...]]  # by name, or by file for names that stand in its code

    @classmethod
    def read(cls, sources: Mapping[str, str]) -> Runtime | None:
        """Read the overlay's C++, given by path. None if it has no DTR runtime."""
        key = re.search(r"\bkKey = [\w:]*::(\w+)", sources.get(f"{_FOLDER}Interception.cpp", ""))
        if key is None:
            return None
        lists: dict[str, tuple[str, ...]] = {}
        for path, source in sources.items():
            source = without_comments(source)
            lists |= {name: _strings(body) for name, body in _LIST.findall(source)}
            if unnamed := _UNNAMED.findall(_LIST.sub("", source)):
                lists[path.rpartition("/")[2]] = _strings(" ".join(map("".join, unnamed)))
        return cls(key[1], lists)

    def handling(self, operator: Operator) -> Handling:
        if operator.is_composite:
            return Handling.COMPOSITE
        if operator.is_factory:
            return Handling.FACTORY
        if not operator.takes_tensors:
            return Handling.UNSEEN
        if self._is_view(operator):
            return Handling.VIEW
        if "Tensor" not in operator.results and not operator.writes:
            return Handling.QUERY
        is_kept = (
            self._lists(operator, "kUninitialized")
            or self._lists(operator, "kFusedRnns")
            or (self._lists(operator, "kOptimizerSteps") and operator.writes)
            or "nondeterministic_bitwise" in operator.tags
            or operator.base == "linalg_lstsq"
        )
        if is_kept:
            return Handling.KEPT
        titles = ("kRaces", "kRacesOnCuda", "kAlwaysRacesOnCuda")
        races = any(self._lists(operator, title) for title in titles)
        return Handling.RACING if races else Handling.REPLAYED

    def doubt(self, operator: Operator) -> str | None:
        """Return why the runtime may get this operator wrong, going by its schema."""
        handling = self.handling(operator)
        if handling is Handling.FACTORY and operator.takes_tensors:
            return f"takes tensors, but upstream's own {self.key} kernel keeps ours out"
        if handling not in (Handling.REPLAYED, Handling.RACING):
            return None
        names = {argument.name for argument in operator.arguments}
        is_keyed = "philox" in operator.base and "key" in names  # its numbers follow from that
        if operator.is_random and not operator.is_seeded and not is_keyed:
            return "looks random, but lacks the tag by which a replay gets the same numbers"
        statistics = {name for name in names if name.startswith("running_")}
        is_known = "batch_norm" in operator.base or "backward" in operator.base
        if statistics - set(operator.writes) and not is_known:
            return "takes running statistics without declaring a write, which a replay would repeat"
        return None

    def names_used(self, operators: Mapping[str, Operator]) -> set[tuple[str, str, str]]:
        """Return (list, entry, what it names) for each entry that matches something."""
        full = all_names(operators)
        known = {
            "operator": {f"aten::{name}" for name in full} | {n.partition(".")[0] for n in full},
            "argument": {a.name for each in operators.values() for a in each.arguments},
        }
        return {
            (title, entry, kind)
            for title, entries in self.lists.items()
            for entry in entries
            for kind, names in known.items()
            if entry in names or ("*" in entry and any(fnmatchcase(n, entry) for n in names))
        }

    def _is_view(self, operator: Operator) -> bool:
        declared = "inplace_view" in operator.tags or re.match(
            r"\(?Tensor\([^!)]*\)", operator.results
        )
        return bool(declared and not self._lists(operator, "kNotOnlyViews")) or (
            self._lists(operator, "kHiddenViews") and not operator.writes
        )

    def _lists(self, operator: Operator, title: str) -> bool:
        return any(fnmatchcase(operator.base, entry) for entry in self.lists.get(title, ()))


def _strings(source: str) -> tuple[str, ...]:
    return tuple(re.findall(r'"([^"]+)"', source))
