"""The command line: a thin layer over the other modules."""

import argparse
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torchfork import environment, files, sanitize, suites
from torchfork.errors import ConfigError, ForkError, MachineError
from torchfork.graft import graft
from torchfork.interpreter import Interpreter
from torchfork.project import Project
from torchfork.rebase import Rebased, rebase
from torchfork.repository import check_git
from torchfork.source import preflight, route
from torchfork.source.origin import KINDS, Origin
from torchfork.source.profiles import load_profile
from torchfork.source.target import SourceTarget
from torchfork.target import Target
from torchfork.toolchain import Toolchain
from torchfork.upstream import suite
from torchfork.upstream.selections import Shard, load_selection

log = logging.getLogger("torchfork")

_TEST_PARTS = ("lint", "tool", "dtr", "upstream")


def _rebase(target: Target, options: argparse.Namespace) -> None:
    """Apply the patches and the overlay to the pin, in a git repository."""
    if not target.tree_folder.exists():
        # A download follows. Say now what the build after it will miss.
        try:
            _prepare(target)
        except MachineError as error:
            log.warning("a build will fail: %s", error)
    with files.locked(target.folder):
        rebase(target)


def _build(target: Target, options: argparse.Namespace) -> None:
    """Rebase, and build the tree into a wheel in dist/."""
    build = _prepare(target)
    with files.locked(target.folder):
        build(rebase(target))


def _test(target: Target, options: argparse.Namespace) -> None:
    """Build, lint, and run the tool's, DTR's and upstream's tests; other arguments go to DTR's."""
    project = target.project
    parts = [options.only] if options.only else _TEST_PARTS
    # Before the build, which may take hours, so that a mistyped option is said at once.
    request = _upstream_request(target, options) if "upstream" in parts else None
    python = _build_and_install(target) if request or "dtr" in parts else None
    if "lint" in parts:
        suites.lint(project)
    if "tool" in parts:
        suites.test_tool(project, options.rest if options.only else [])
    if python and "dtr" in parts:
        suites.test_dtr(project, python, options.rest)
    if python and request:
        suite.run(target, python, request)


def _upstream_request(target: Target, options: argparse.Namespace) -> suite.Request:
    if options.only and options.rest:
        raise ConfigError(f"upstream's tests do not take {' '.join(options.rest)}")
    project = target.project
    selection = load_selection(project.root / "ci/upstream/selections.yaml", options.selection)
    if options.time_limit is not None:
        if options.time_limit < 1:
            raise ConfigError("--time-limit takes a positive number of seconds")
        selection = replace(selection, time_limit=options.time_limit)
    return suite.Request(
        selection=selection,
        shard=Shard.parse(options.shard),
        origin=Origin.select(project, target.pin, options.source, options.mirror),
        needs_source=bool(options.source or options.mirror or target.has_whole_tree),
        junit=options.junit,
    )


def _bench(target: Target, options: argparse.Namespace) -> None:
    """Build, and run `python -m bench` in the wheel; other arguments go to it."""
    suites.bench(target.project, _build_and_install(target), options.rest)


def _sanitize(target: Target, options: argparse.Namespace) -> None:
    """Run long random programs under ASan and UBSan; other arguments name other tests."""
    if target.has_whole_tree:
        raise ConfigError("sanitize instruments a graft. Leave out --route source.")
    target, toolchain = sanitize.instrument(target, Toolchain.find(target.python))
    variables = sanitize.variables(toolchain)
    python = _build_and_install(target, toolchain)
    suites.test_dtr(target.project, python, options.rest or sanitize.TESTS, **variables)


def _build_and_install(target: Target, toolchain: Toolchain | None = None) -> Interpreter:
    build = _prepare(target, toolchain)
    with files.locked(target.folder):
        return environment.install(target, build(rebase(target)))


def _prepare(target: Target, toolchain: Toolchain | None = None) -> Callable[[Rebased], Path]:
    """Check the machine, and return what turns a rebased tree into a wheel."""
    if isinstance(target, SourceTarget):
        preflight.check(target)
        return partial(route.build, target)
    return partial(graft, target, toolchain=toolchain or Toolchain.find(target.python))


def _select(options: argparse.Namespace) -> Target:
    is_source = options.route == "source"
    if is_source and options.base:
        raise ConfigError("--base is for a graft. A source build takes --source and --mirror.")
    if not is_source and (options.profile or options.dry_run):
        raise ConfigError("--profile and --dry-run are for a source build. Add --route source.")
    project = Project.find()
    target = Target.select(project, pin=options.pin, base=options.base, python=options.python)
    if not is_source:
        return target
    return SourceTarget(
        project,
        target.pin,
        target.python,
        origin=Origin.select(project, target.pin, options.source, options.mirror),
        profile=load_profile(project.root / "ci/profiles.yaml", options.profile),
    )


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--pin", help="a name in patches/pins.yaml (default: that of --base, if any)"
    )
    shared.add_argument(
        "--base",
        help="instead of downloading torch, use this wheel, the torch in this environment, "
        "or 'installed' for the torch of --python",
    )
    shared.add_argument("--python", help="the interpreter to build for (default: this one)")
    shared.add_argument(
        "--route",
        choices=["graft", "source"],
        default="graft",
        help="graft on upstream's wheel (default), or compile everything",
    )
    shared.add_argument("--profile", help="for a source build, a name in ci/profiles.yaml")
    shared.add_argument("--source", choices=KINDS, help="where upstream's source comes from")
    shared.add_argument("--mirror", help="the path or address of a copy of that source")
    shared.add_argument(
        "--dry-run", action="store_true", help="only print what a source build would run"
    )
    shared.add_argument("--debug", action="store_true", help="show every command and traceback")
    # nox hands the same arguments to every session, those meant for pytest included.
    shared.add_argument("--keep-unknown", action="store_true", help=argparse.SUPPRESS)

    parser = argparse.ArgumentParser("torchfork", description="Rebase, build and test the fork.")
    commands = parser.add_subparsers(required=True, dest="command")

    def add(
        name: str, run: Callable[[Target, argparse.Namespace], None], *, forwards: bool = False
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, parents=[shared], help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=run, forwards=forwards)
        return command

    add("rebase", _rebase)
    add("build", _build)
    test = add("test", _test, forwards=True)
    test.add_argument("--only", choices=_TEST_PARTS, help="run just this part")
    upstream = test.add_argument_group("upstream's tests")
    upstream.add_argument("--selection", help="a name in ci/upstream/selections.yaml")
    upstream.add_argument("--shard", default="1/1", metavar="K/N", help="run one of N parts")
    upstream.add_argument("--time-limit", type=int, metavar="SECONDS", help="for each test")
    upstream.add_argument("--junit", type=Path, metavar="FILE", help="write the report here")
    add("bench", _bench, forwards=True)
    add("sanitize", _sanitize, forwards=True)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    if rest and not (options.forwards or options.keep_unknown):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.rest = [word for word in rest if word != "--"]
    return options


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    log.handlers = [handler]
    log.setLevel(logging.DEBUG if options.debug else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        check_git()
        target = _select(options)
        if isinstance(target, SourceTarget) and options.dry_run:
            print(route.describe(target))
        else:
            options.run(target, options)
    except (ForkError, OSError) as error:
        log.error("%s", error, exc_info=options.debug)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted; the same command goes on from here", exc_info=options.debug)
        return 128 + signal.SIGINT
    return 0
