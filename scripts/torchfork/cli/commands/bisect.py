"""Find where upstream breaks the stack; with --test, other arguments go to pytest."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchfork.cli.options import GIT_MIRROR, PYTHON, OnProject, flag, option, repeated
from torchfork.stack.results import PatchStatus
from torchfork.tasks.bisect import applying, building, report
from torchfork.tasks.bisect.building import BuildTrial
from torchfork.tasks.bisect.span import Span
from torchfork.upstream.history.model import History
from torchfork.upstream.history.opening import open_history
from torchfork.upstream.history.releases import ReleaseHistory
from torchfork.util.errors import ConfigError, suggest
from torchfork.util.interpreter import Interpreter

log = logging.getLogger(__name__)

_NOTABLE = (
    PatchStatus.CONFLICTING,
    PatchStatus.ABSORBED,
    PatchStatus.MERGED,
    PatchStatus.UNCHECKED,
)


@dataclass(frozen=True, kw_only=True)
class Command(OnProject):
    takes_rest = True
    good: str | None = option("a pin, tag or commit that works (default: the default pin)")
    bad: str | None = option("a later one that does not (default: the newest)")
    skip: Sequence[str] = repeated("a revision not to try")
    patch: Sequence[str] = repeated("ask only whether this patch applies", exclusive=True)
    build: bool = flag("ask whether the stack builds", exclusive=True)
    test: str | None = option(
        "ask whether this test passes", metavar="FILE[::TEST]", exclusive=True
    )
    mirror: str | None = option(GIT_MIRROR, metavar="PLACE")
    releases: bool = flag("try release wheels, even if git is reachable")
    python: str | None = option(PYTHON)
    profile: str | None = option("for source builds, a name in ci/profiles.yaml")

    def run(self) -> None:
        project, test, names = self.project, self._test(), self._patches()
        must_build, python = bool(self.build or test), Interpreter.probe(self.python)
        history = self._history(python, keep_wheels=must_build)
        span = Span.select(history, self.good or project.pins.default.name, self.bad, self.skip)
        log.info("Bisecting from %s to %s", span.good.label, span.bad.label)

        applier = applying.Applier(project, history, names)
        if must_build:
            profile = project.profile(self.profile) if history.is_whole else None
            findings = building.bisect(
                BuildTrial(project, history, applier, python, profile, test), span
            )
        else:
            findings = applying.bisect(applier, span)

        finding = None
        for finding in findings:
            print(report.describe(project, history, finding), end="\n\n", flush=True)
        if finding is None:
            still = "passes" if test else "builds" if must_build else "applies"
            print(f"The stack still {still} at {span.bad.label}, so there is nothing to find.")
        for status in _NOTABLE:
            if listed := ", ".join(each.patch.name for each in applier.having(status, span.bad)):
                print(f"At {span.bad.label}, {status.value}: {listed}")

    def _history(self, python: Interpreter, *, keep_wheels: bool) -> History:
        if not self.releases:
            return open_history(self.project, python, self.mirror, keep_wheels=keep_wheels)
        if self.mirror or self.profile:
            raise ConfigError(
                "--mirror and --profile are for upstream's git. Leave out --releases."
            )
        return ReleaseHistory(self.project, python, keep_wheels=keep_wheels)

    def _test(self) -> list[str]:
        """Return pytest's arguments."""
        if not self.test:
            if self.rest:
                raise ConfigError(f"only --test takes other arguments: {' '.join(self.rest)}")
            return []
        file, separator, name = self.test.partition("::")
        for path in (Path(file).absolute(), self.project.stack / file, self.project.root / file):
            if path.exists():
                return [f"{path}{separator}{name}", *self.rest]
        raise ConfigError(f"there is no {file}. --test takes the likes of tests/dtr/FILE.py::TEST.")

    def _patches(self) -> list[str]:
        known = [patch.name for patch in self.project.series.patches]
        names = [word.removeprefix("patches/") for word in self.patch]
        for name in names:
            if name not in known:
                raise ConfigError(f"the stack has no patch '{name}'. {suggest(name, known)}")
        return names
