"""The steps of `track`. The report is written after each, since the next is slow and can fail."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torchfork.build.graft.route import Graft
from torchfork.build.route import Route
from torchfork.build.source.route import SourceBuild
from torchfork.config.profiles import Profile
from torchfork.stack.rebase import rebase
from torchfork.target.target import Target
from torchfork.tasks.track import commits, page
from torchfork.tasks.track.comparison import Comparison
from torchfork.tasks.track.github_api import GitHubApi
from torchfork.tasks.track.report import Build, Report
from torchfork.tasks.track.survey import survey
from torchfork.testing import environment, suites
from torchfork.upstream.history.releases import ReleaseHistory
from torchfork.upstream.origin import Origin
from torchfork.util import files
from torchfork.util.errors import BaseWheelError, ForkError, MachineError, SourceError
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log


def track(
    comparison: Comparison,
    output: Path,
    route: Callable[[], Route] | None,
    github: GitHubApi | None,
) -> Report:
    """Write the report to `output`, with the JSON beside it. With `route`, try a build too."""

    def written(report: Report) -> Report:
        with files.locked(comparison.project.work / "track"):
            files.write(output, page.render(report).encode())
            files.write(output.with_suffix(".json"), report.to_json().encode())
        return report

    report = written(survey(comparison))
    if route:
        report = written(replace(report, build=_try_build(route())))
    return written(commits.with_labels(report, github)) if github else report


def route_to(comparison: Comparison, python: Interpreter, profile: Profile | None) -> Route:
    """Return a source build of the new end if there is a profile, and else the nearest graft."""
    project, pin = comparison.project, comparison.new.pin
    if profile:
        origin = Origin.select(project, pin, "git", comparison.history.url)
        return SourceBuild.of(origin, python, profile)
    if pin.wheel is None:
        pin = ReleaseHistory(project, python, keep_wheels=True).newest().pin
        log.info("No wheel to graft on: building %s. --route source builds the commit.", pin.name)
    return Graft(Target(project, pin, python))


def _try_build(route: Route) -> Build:
    """Rebase, build and run the DTR suite. What went wrong is logged, and stays out of the report:
    it has this machine's paths, and differs from one night to the next.
    """
    target, step = route.target, "machine"
    try:
        route.prepare()
        with files.locked(target.folder):
            step = "rebase"
            rebased = rebase(target)
            step = "build"
            wheel = route.build(rebased)
            step = "machine"
            python = environment.install(route, wheel)
        step = "test"
        suites.test_dtr(target.project, python, [])
    except (ForkError, OSError) as error:
        log.error("%s", error)
        is_no_verdict = isinstance(error, BaseWheelError | MachineError | SourceError | OSError)
        return Build(target.pin.name, "machine" if is_no_verdict else step)
    return Build(target.pin.name, "passed")
