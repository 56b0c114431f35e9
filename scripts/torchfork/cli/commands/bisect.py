"""Find where upstream breaks the stack; with --test, other arguments go to pytest."""

import argparse
import logging
import sys
from collections.abc import Iterable
from pathlib import Path

from torchfork.cli import options as arguments
from torchfork.config.profiles import load_profile
from torchfork.config.project import Project
from torchfork.stack.applying import Fate
from torchfork.tasks.bisect import applying, building, report
from torchfork.tasks.bisect.span import Finding, Span
from torchfork.upstream import history
from torchfork.upstream.history import History
from torchfork.upstream.history.releases import ReleaseHistory
from torchfork.util import yamlfile
from torchfork.util.errors import ConfigError
from torchfork.util.interpreter import Interpreter

log = logging.getLogger(__name__)

FORWARDS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--good", help="a pin, tag or commit that works (default: the default pin)")
    parser.add_argument("--bad", help="a later one that does not (default: the newest)")
    parser.add_argument("--skip", action="append", default=[], help="a revision not to try")
    question = parser.add_mutually_exclusive_group()
    question.add_argument(
        "--patch", action="append", default=[], help="ask only whether this patch applies"
    )
    question.add_argument("--build", action="store_true", help="ask whether the stack builds")
    question.add_argument("--test", metavar="FILE[::TEST]", help="ask whether this test passes")
    history.add_arguments(parser)
    parser.add_argument(
        "--releases", action="store_true", help="try release wheels, even if git is reachable"
    )
    parser.add_argument("--python", help="the interpreter to build for (default: this one)")
    parser.add_argument("--profile", help="for source builds, a name in ci/profiles.yaml")


def run(options: argparse.Namespace) -> None:
    project = arguments.select_project(options)
    test, names = _select_test(project, options), _select_patches(project, options.patch)
    must_build = bool(options.build or test)
    python = Interpreter.probe(options.python or sys.executable)
    past = _select_history(project, python, options, keep_wheels=must_build)
    span = Span.select(past, options.good or project.pins.default.name, options.bad, options.skip)
    log.info("Bisecting from %s to %s", span.good.label, span.bad.label)
    applier = applying.Applier(project, past, names)

    findings: Iterable[Finding | None]
    if must_build:
        profile = None
        if past.is_whole:
            profile = load_profile(project.root / "ci/profiles.yaml", options.profile)
            log.info("Each step builds from source. --releases tries grafts, which are quicker.")
        trial = building.Trial(project, past, applier, python, profile, test)
        findings = [building.bisect(trial, span)]
    else:
        findings = applying.bisect(applier, span)

    is_found = False
    for finding in filter(None, findings):
        print(report.describe(project, past, finding), end="\n\n", flush=True)
        is_found = True
    if not is_found:
        still = "passes" if test else "builds" if must_build else "applies"
        print(f"The stack still {still} at {span.bad.label}, so there is nothing to find.")
    for fate in (Fate.CONFLICTING, Fate.ABSORBED, Fate.MERGED, Fate.UNCHECKED):
        if listed := ", ".join(each.patch.name for each in applier.having(fate, span.bad)):
            print(f"At {span.bad.label}, {fate.value}: {listed}")


def _select_history(
    project: Project, python: Interpreter, options: argparse.Namespace, *, keep_wheels: bool
) -> History:
    if not options.releases:
        return History.open(project, python, options.mirror, keep_wheels=keep_wheels)
    if options.mirror or options.profile:
        raise ConfigError("--mirror and --profile are for upstream's git. Leave out --releases.")
    return ReleaseHistory(project, python, keep_wheels=keep_wheels)


def _select_test(project: Project, options: argparse.Namespace) -> list[str]:
    if not options.test:
        if options.rest:
            raise ConfigError(f"only --test takes other arguments: {' '.join(options.rest)}")
        return []
    file, separator, name = options.test.partition("::")
    for path in (Path(file).absolute(), project.stack / file, project.root / file):
        if path.exists():
            return [f"{path}{separator}{name}", *options.rest]
    raise ConfigError(f"there is no {file}. --test takes the likes of tests/dtr/FILE.py::TEST.")


def _select_patches(project: Project, words: Iterable[str]) -> list[str]:
    known = [patch.name for patch in project.series.patches]
    names = [word.removeprefix("patches/") for word in words]
    for name in names:
        if name not in known:
            raise ConfigError(f"the stack has no patch '{name}'. {yamlfile.suggest(name, known)}")
    return names
