"""Rebase, build and test on every pin, and print a table; other arguments go to DTR's tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchfork.build.route import Route
from torchfork.cli.options import PROFILE, PYTHON, SELECTION, OnProject, flag, option, repeated
from torchfork.tasks import matrix
from torchfork.tasks.choice import ROUTES, Choice
from torchfork.util import tables
from torchfork.util.errors import ConfigError, SuiteError


@dataclass(frozen=True, kw_only=True)
class Command(OnProject):
    takes_rest = True
    pin: Sequence[str] = repeated("only this pin; may be repeated, or a list with commas")
    python: str | None = option(PYTHON)
    route: str | None = option("as for `build`", choices=ROUTES)
    profile: str | None = option(PROFILE)
    only: str | None = option("run just this suite", choices=matrix.SUITES)
    selection: str | None = option(SELECTION)
    clean: bool = flag("after each pin, delete its test environment and its unpacked wheel")
    markdown: Path | None = option("write the table here too", type=Path, metavar="FILE")
    json: Path | None = option("write the results here", type=Path, metavar="FILE")

    def run(self) -> None:
        # Whatever would fail on every pin is said before the first download.
        routes, suites = self._routes(), self._suites()
        routes[0].prepare()

        passed_on = {"python": self.python, "route": self.route, "profile": self.profile}
        shared = [f"--{name}={value}" for name, value in passed_on.items() if value]
        rows: list[matrix.Row] = []
        try:
            for target in (route.target for route in routes):
                rows.append(matrix.run_pin(target, [*target.options, *shared], suites))
                matrix.write_reports(rows, self.markdown, self.json)
                if self.clean:
                    matrix.clean(target)
        finally:  # an interrupted run shows how far it came
            if rows:
                print(tables.plain(matrix.table(rows)))
        if failed := [row for row in rows if not row.passed]:
            logs = "".join(f"\n  {row.pin}: {row.log}" for row in failed)
            raise SuiteError(f"{len(failed)} of {len(rows)} pins failed. Their logs:{logs}")

    def _routes(self) -> list[Route]:
        pins, words = self.project.pins, " ".join(self.pin).replace(",", " ").split()
        names = dict.fromkeys(pins.named(word).name for word in words) or pins.by_name
        choice = Choice(python=self.python, route=self.route or "graft", profile=self.profile)
        return [replace(choice, pin=name).select(self.project) for name in names]

    def _suites(self) -> dict[str, Sequence[str]]:
        if self.only == "upstream" and self.rest:
            raise ConfigError(f"upstream's tests do not take {' '.join(self.rest)}")
        if self.only != "dtr":
            self.project.selection(self.selection)
        selection = [f"--selection={self.selection}"] if self.selection else []
        suites = {"dtr": self.rest, "upstream": selection}
        return {self.only: suites[self.only]} if self.only else suites
