"""The command line: a thin layer over the other modules."""

import argparse
import logging
import signal
import sys
from collections.abc import Callable, Sequence

from torchfork import environment, files, sanitize, suites
from torchfork.errors import ForkError, MachineError
from torchfork.graft import graft
from torchfork.interpreter import Interpreter
from torchfork.project import Project
from torchfork.rebase import rebase
from torchfork.repository import check_git
from torchfork.target import Target
from torchfork.toolchain import Toolchain

log = logging.getLogger("torchfork")


def _rebase(target: Target, options: argparse.Namespace) -> None:
    """Apply the patches and the overlay to the pin, in a git repository."""
    if not target.tree_folder.exists():
        # A download follows. Say now what the build after it will miss.
        try:
            Toolchain.find(target.python)
        except MachineError as error:
            log.warning("a build will fail: %s", error)
    with files.locked(target.folder):
        rebase(target)


def _build(target: Target, options: argparse.Namespace) -> None:
    """Rebase, and build the tree into a wheel in dist/."""
    toolchain = Toolchain.find(target.python)
    with files.locked(target.folder):
        graft(target, rebase(target), toolchain)


def _test(target: Target, options: argparse.Namespace) -> None:
    """Build, lint, test the tool, and run the DTR suite in the wheel; other arguments go to it."""
    project = target.project
    python = _build_and_install(target) if options.only in (None, "dtr") else None
    if options.only in (None, "lint"):
        suites.lint(project)
    if options.only in (None, "tool"):
        suites.test_tool(project, options.rest if options.only else [])
    if python:
        suites.test_dtr(project, python, options.rest)


def _bench(target: Target, options: argparse.Namespace) -> None:
    """Build, and run `python -m bench` in the wheel; other arguments go to it."""
    suites.bench(target.project, _build_and_install(target), options.rest)


def _sanitize(target: Target, options: argparse.Namespace) -> None:
    """Run long random programs under ASan and UBSan; other arguments name other tests."""
    target, toolchain = sanitize.instrument(target, Toolchain.find(target.python))
    variables = sanitize.variables(toolchain)
    python = _build_and_install(target, toolchain)
    suites.test_dtr(target.project, python, options.rest or sanitize.TESTS, **variables)


def _build_and_install(target: Target, toolchain: Toolchain | None = None) -> Interpreter:
    toolchain = toolchain or Toolchain.find(target.python)
    with files.locked(target.folder):
        return environment.install(target, graft(target, rebase(target), toolchain))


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
    add("test", _test, forwards=True).add_argument(
        "--only", choices=["lint", "tool", "dtr"], help="run just this part"
    )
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
        target = Target.select(
            Project.find(), pin=options.pin, base=options.base, python=options.python
        )
        options.run(target, options)
    except (ForkError, OSError) as error:
        log.error("%s", error, exc_info=options.debug)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted; the same command goes on from here", exc_info=options.debug)
        return 128 + signal.SIGINT
    return 0
