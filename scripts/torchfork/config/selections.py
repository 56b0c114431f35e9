"""`ci/upstream/selections.yaml`: which of upstream's tests to run."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from torchfork.config.model import Catalogue, Count, Entry, Model, Text, matching
from torchfork.util.errors import ConfigError


class Pattern(Model):
    path: Annotated[str, matching(r"(?!/|.*\.\.).+", "a path inside upstream's test/")]
    one_in: Count = 1  # of the files that match, one test in so many runs


class Selection(Entry):
    time_limit: Count  # seconds for each test
    patterns: tuple[Pattern, ...] = Field(alias="files")
    databases_one_in: Count
    exclude: tuple[Text, ...] = ()

    def files(self, tests: Path) -> dict[str, int]:
        """Map the chosen files of the folder `tests` to the "one in so many" of each."""
        chosen: dict[str, int] = {}
        for pattern in self.patterns:
            matches = sorted(p.relative_to(tests).as_posix() for p in tests.glob(pattern.path))
            if not matches:
                raise ConfigError(
                    f"the selection {self.name} lists {pattern.path}, which upstream's test/ "
                    "lacks. Correct ci/upstream/selections.yaml."
                )
            chosen |= {p: pattern.one_in for p in matches if not p.startswith(self.exclude)}
        return chosen


class Selections(Catalogue[Selection]):
    noun = "selection"
    names = r"\w[\w-]*", "letters, digits and _ -"

    by_name: dict[str, Selection] = Field(alias="selections")
