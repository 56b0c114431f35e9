"""`ci/upstream/selections.yaml`: which of upstream's tests to run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torchfork.util import yamlfile
from torchfork.util.errors import ConfigError


@dataclass(frozen=True)
class Shard:
    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ConfigError(f"--shard takes K/N with K from 1 to N, such as 2/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Selection:
    name: str
    time_limit: int  # seconds for each test
    patterns: Mapping[str, int]  # of the files that match, one test in so many runs
    exclude: tuple[str, ...]
    databases_one_in: int

    def files(self, tests: Path) -> dict[str, int]:
        """Map the chosen files of the folder `tests` to the "one in so many" of each."""
        chosen: dict[str, int] = {}
        for pattern, one_in in self.patterns.items():
            matches = sorted(path.relative_to(tests).as_posix() for path in tests.glob(pattern))
            if not matches:
                raise ConfigError(
                    f"the selection {self.name} lists {pattern}, which upstream's test/ lacks. "
                    "Correct ci/upstream/selections.yaml."
                )
            chosen |= {path: one_in for path in matches if not path.startswith(self.exclude)}
        return chosen


def load_selection(path: Path, name: str | None) -> Selection:
    """Return the selection called `name`, or else the file's default."""
    document = yamlfile.load(path, version=1, keys=["default", "selections"])
    selections = {
        key: _parse(key, value) for key, value in document["selections"].entries().items()
    }
    name = name or document["default"].text()
    if name not in selections:
        raise ConfigError(f"{path} has no selection '{name}'. {yamlfile.suggest(name, selections)}")
    return selections[name]


def _parse(name: str, value: yamlfile.Value) -> Selection:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise value.error(f"the name '{name}' may hold only letters, digits and _ -")
    fields = value.record(["time_limit", "files", "databases_one_in"], ["exclude"])
    patterns = {}
    for entry in fields["files"].items():
        file = entry.record(["path"], ["one_in"])
        pattern = file["path"].matching(r"(?!/|.*\.\.).+", "a path inside upstream's test/")
        patterns[pattern] = file["one_in"].count() if "one_in" in file else 1
    exclude = fields["exclude"].items() if "exclude" in fields else []
    return Selection(
        name=name,
        time_limit=fields["time_limit"].count(),
        patterns=patterns,
        exclude=tuple(item.text() for item in exclude),
        databases_one_in=fields["databases_one_in"].count(),
    )
