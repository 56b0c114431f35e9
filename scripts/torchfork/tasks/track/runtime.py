"""What the DTR runtime will do with an operator, worked out without building it.

The names come from the runtime's own data file. The few rules around them follow `Operator.cpp`,
and the DTR suite holds them against the built runtime, for every operator.
"""

from __future__ import annotations

import configparser
import fnmatch
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from torchfork.tasks.track.schemas import Operator, all_names
from torchfork.util.errors import ConfigError

_OPERATORS = "torch/dtr/operators.ini"


class Handling(Enum):
    REPLAYED = "replayed"
    RACING = "racing"  # replayed, except where its threads could give another result
    KEPT = "kept"  # it runs once, and its results stay in memory
    QUERY = "query"  # its arguments are restored, and it makes no tensor
    COMPOSITE = "composite"  # the runtime sees its parts
    VIEW = "view"  # it touches no memory
    FACTORY = "factory"  # the runtime sees what fills its result
    UNSEEN = "unseen"  # it takes no tensor and makes none


def read_data(overlay: Mapping[str, str], path: str) -> dict[str, dict[str, str]]:
    """Return the sections of a data file. Only an overlay without torch.dtr may lack it."""
    if path not in overlay and any(name.startswith("torch/dtr/") for name in overlay):
        raise ConfigError(f"overlay/{path} is missing, and alarms depend on it. Put it back.")
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(overlay.get(path, ""), f"overlay/{path}")
    except configparser.Error as error:
        raise ConfigError(str(error)) from error
    if path in overlay and not parser.sections():
        raise ConfigError(f"overlay/{path} is empty, and alarms depend on it. Put it back.")
    return {title: dict(parser[title]) for title in parser.sections()}


@dataclass(frozen=True)
class Runtime:
    key: str  # the dispatch key that it borrows
    lists: Mapping[str, list[str]]

    @classmethod
    def read(cls, overlay: Mapping[str, str]) -> Runtime | None:
        """Take the overlay's texts, by path. None if it has no DTR runtime."""
        if not (data := read_data(overlay, _OPERATORS)):
            return None
        try:
            lists = {title: names.split() for title, names in data["lists"].items()}
            return cls(data["dispatch"]["key"], lists)
        except KeyError as error:
            raise ConfigError(f"overlay/{_OPERATORS} lacks {error}.") from error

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
            self._lists(operator, "uninitialized")
            or self._lists(operator, "fused_rnns")
            or (self._lists(operator, "optimizer_steps") and operator.writes)
            or "nondeterministic_bitwise" in operator.tags
            or self._lists(operator, "unrepeatable")
        )
        if is_kept:
            return Handling.KEPT
        titles = ("races", "races_on_cuda", "races_in_cudnn", "always_races_on_cuda")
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
        is_known = self._lists(operator, "batch_norms") or "backward" in operator.base
        if statistics - set(operator.writes) and not is_known:
            return "takes running statistics without declaring a write, which a replay would repeat"
        return None

    def names_used(self, operators: Mapping[str, Operator]) -> set[tuple[str, str, str]]:
        """Return (list, entry, what it names) for each entry that matches something."""
        full = all_names(operators)
        known = {
            "operator": full | {n.partition(".")[0] for n in full},
            "argument": {a.name for each in operators.values() for a in each.arguments},
        }
        return {
            (title, entry, kind)
            for title, entries in self.lists.items()
            for entry in entries
            for kind, names in known.items()
            if entry in names or fnmatch.filter(names, entry)
        }

    def _is_view(self, operator: Operator) -> bool:
        declared = "inplace_view" in operator.tags or re.match(
            r"\(?Tensor\([^!)]*\)", operator.results
        )
        return bool(declared and not self._lists(operator, "not_only_views")) or (
            self._lists(operator, "hidden_views") and not operator.writes
        )

    def _lists(self, operator: Operator, title: str) -> bool:
        if title not in self.lists:
            raise ConfigError(f"overlay/{_OPERATORS} lacks the list {title}.")
        return any(fnmatch.fnmatchcase(operator.base, entry) for entry in self.lists[title])
