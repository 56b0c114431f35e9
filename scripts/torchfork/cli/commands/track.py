"""Report what has changed upstream since the pin, and what that breaks."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchfork.cli.options import GIT_MIRROR, PROFILE, OnProject, flag, option
from torchfork.config.profiles import Profile
from torchfork.tasks.choice import ROUTES
from torchfork.tasks.track import issue, page
from torchfork.tasks.track.comparison import Comparison
from torchfork.tasks.track.github_api import GitHubApi, take_token
from torchfork.tasks.track.tracking import track
from torchfork.tasks.track.trial import route_to
from torchfork.upstream.history.opening import open_history
from torchfork.util.errors import ConfigError, SuiteError
from torchfork.util.interpreter import Interpreter

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Command(OnProject):
    pin: str | None = option("compare from this pin (default: the default one)")
    to: str | None = option("a pin, tag, version or commit (default: the newest)")
    mirror: str | None = option(GIT_MIRROR, metavar="PLACE")
    python: str | None = option("the interpreter whose wheels count (default: this one)")
    output: Path | None = option(
        "for the Markdown; the JSON goes beside it", type=Path, metavar="FILE"
    )
    check: bool = flag("fail on an alarm, a conflict or a failed build")
    build: bool = flag("also build, and run the DTR suite")
    route: str = option(
        "a graft (default) of a commit without a wheel builds the newest release instead",
        "graft",
        choices=ROUTES,
    )
    profile: str | None = option(PROFILE)
    publish: bool = flag(f"keep the issue '{issue.TITLE}' up to date")
    repository: str | None = option(
        "of that issue (default: GITHUB_REPOSITORY)", metavar="OWNER/NAME"
    )

    def run(self) -> None:
        token = take_token()  # first, and whatever the options: a build runs upstream's code
        # Whatever is wrong with the options is said before the first download.
        project, github = self.project, None
        if self.publish:
            github = GitHubApi.select(self.repository, token, offline=project.offline)
        output = (self.output or project.work / "track/report.md").expanduser()
        if output.suffix.lower() != ".md":
            raise ConfigError(f"--output names a Markdown file, such as {output / 'report.md'}")
        profile, python = self._profile(), Interpreter.probe(self.python)
        pin = project.pins.named(self.pin)

        history = open_history(project, python, self.mirror, keep_wheels=self.build)
        comparison = Comparison.of(project, history, pin, self.to)
        route = partial(route_to, comparison, python, profile) if self.build else None
        report = track(comparison, output, route, github)
        print(page.head(report), flush=True)
        log.info("\nThe whole report is %s, and %s", output, output.with_suffix(".json").name)
        if github:
            issue.publish(github, page.render_within(report, issue.ROOM))
        if self.check and report.needs_work:
            raise SuiteError(f"the fork is not ready for {report.new.label}. See the report.")

    def _profile(self) -> Profile | None:
        if self.route == "source" and self.build:
            return self.project.profile(self.profile)
        if self.route == "source" or self.profile:
            raise ConfigError("a source build takes both --build and --route source.")
        return None
