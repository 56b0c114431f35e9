"""Report what has changed upstream since the pin, and what that breaks."""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path

from torchfork.cli import options as arguments
from torchfork.config.profiles import Profile, load_profile
from torchfork.config.project import Project
from torchfork.target.source import SourceTarget
from torchfork.target.target import Target
from torchfork.tasks.track import commits, issue, page
from torchfork.tasks.track.comparison import Comparison
from torchfork.tasks.track.github_api import Hub, take_token
from torchfork.tasks.track.report import Report
from torchfork.tasks.track.survey import survey
from torchfork.tasks.track.trial import try_build
from torchfork.upstream import history
from torchfork.upstream.history import History
from torchfork.upstream.history.releases import ReleaseHistory
from torchfork.upstream.origin import Origin
from torchfork.util import files
from torchfork.util.errors import ConfigError, SuiteError
from torchfork.util.interpreter import Interpreter

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pin", help="compare from this pin (default: the default one)")
    parser.add_argument("--to", help="a pin, tag, version or commit (default: the newest)")
    history.add_arguments(parser)
    parser.add_argument("--python", help="the interpreter whose wheels count (default: this one)")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="for the Markdown; the JSON goes beside it"
    )
    parser.add_argument(
        "--check", action="store_true", help="fail on an alarm, a conflict or a failed build"
    )
    parser.add_argument("--build", action="store_true", help="also build, and run the DTR suite")
    parser.add_argument(
        "--route",
        choices=["graft", "source"],
        default="graft",
        help="a graft (default) of a commit without a wheel builds the newest release instead",
    )
    parser.add_argument("--profile", help="for a source build, a name in ci/profiles.yaml")
    parser.add_argument(
        "--publish", action="store_true", help=f"keep the issue '{issue.TITLE}' up to date"
    )
    parser.add_argument(
        "--repository", metavar="OWNER/NAME", help="of that issue (default: GITHUB_REPOSITORY)"
    )


def run(options: argparse.Namespace) -> None:
    token = take_token()  # first, and whatever the options: a build runs upstream's code
    # Whatever is wrong with the options is said before the first download.
    project = arguments.select_project(options)
    hub = (
        Hub.select(options.repository, token, offline=project.offline) if options.publish else None
    )
    output = (options.output or project.work / "track/report.md").expanduser()
    if output.suffix.lower() != ".md":
        raise ConfigError(f"--output names a Markdown file, such as {output / 'report.md'}")
    profile = _select_profile(project, options)
    python = Interpreter.probe(options.python or sys.executable)

    comparison = _compare(project, python, options)
    report = survey(comparison)
    _write(project, report, output)  # now too, since what follows is slow and can fail
    if options.build:
        report = replace(report, build=try_build(_target(comparison, python, profile, options)))
        _write(project, report, output)
    if hub:
        report = commits.with_labels(report, hub)
        _write(project, report, output)
    print(page.head(report), flush=True)
    log.info("\nThe whole report is %s, and %s", output, output.with_suffix(".json").name)
    if hub:
        issue.publish(hub, page.render_within(report, issue.ROOM))
    if options.check and report.needs_work:
        raise SuiteError(f"the fork is not ready for {report.new.label}. See the report.")


def _select_profile(project: Project, options: argparse.Namespace) -> Profile | None:
    if options.route == "source" and options.build:
        return load_profile(project.root / "ci/profiles.yaml", options.profile)
    if options.route == "source" or options.profile:
        raise ConfigError("a source build takes both --build and --route source.")
    return None


def _compare(project: Project, python: Interpreter, options: argparse.Namespace) -> Comparison:
    pin = project.pins.named(options.pin) if options.pin else project.pins.default
    past = History.open(project, python, options.mirror, keep_wheels=options.build)
    old = past.resolve(pin.name)
    new = past.resolve(options.to) if options.to else past.newest()
    ahead = past.between(old, new)
    if not ahead and options.to and new.upstream_commit != old.upstream_commit:
        raise ConfigError(f"{new.label} is older than {old.label}. Name an older start with --pin.")
    return Comparison(project, past, old, new if ahead else old, ahead)


def _target(
    comparison: Comparison,
    python: Interpreter,
    profile: Profile | None,
    options: argparse.Namespace,
) -> Target:
    project, pin = comparison.project, comparison.new.pin
    if profile:
        origin = Origin.select(project, pin, "git", options.mirror)
        return SourceTarget(project, pin, python, origin=origin, profile=profile)
    if pin.wheel is None:
        pin = ReleaseHistory(project, python, keep_wheels=True).newest().pin
        log.info("No wheel to graft on: building %s. --route source builds the commit.", pin.name)
    return Target(project, pin, python)


def _write(project: Project, report: Report, output: Path) -> None:
    texts = {output: page.render(report), output.with_suffix(".json"): report.to_json()}
    for path, text in texts.items():
        with files.locked(project.work / "track"), files.replacing(path) as file:
            file.write(text.encode())
