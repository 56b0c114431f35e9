"""The command line: it finds the command in `torchfork.commands`, and reports its errors."""

import argparse
import importlib
import logging
import pkgutil
import signal
import sys
from collections.abc import Sequence
from typing import cast

from torchfork.build.source import route
from torchfork.cli import commands
from torchfork.cli import options as arguments
from torchfork.target.source import SourceTarget
from torchfork.util.errors import ForkError
from torchfork.util.repository import check_git

log = logging.getLogger("torchfork")


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the parser of the whole command line, and that of each command."""
    parser = argparse.ArgumentParser("torchfork", description="Rebase, build and test the fork.")
    subparsers = parser.add_subparsers(required=True, dest="command")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        command = subparsers.add_parser(
            found.name.rstrip("_"),
            help=module.__doc__,
            description=module.__doc__,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        arguments.add_project_arguments(command)
        # nox hands the same arguments to every session. It names the sessions with --beside.
        command.add_argument("--beside", action="append", default=[], help=argparse.SUPPRESS)
        command.add_argument("--keep-unknown", action="store_true", help=argparse.SUPPRESS)
        command.set_defaults(run=module.run, forwards=getattr(module, "FORWARDS", False))
    return parser, subparsers.choices


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser, by_name = _parsers()
    options, rest = parser.parse_known_args(argv)
    is_forwarded = options.forwards or options.keep_unknown
    for name in sorted((by_name.keys() - {options.command}) & set(options.beside)):
        other, rest = by_name[name].parse_known_args(rest)
        is_forwarded |= other.forwards
    if rest and not is_forwarded:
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
        if getattr(options, "dry_run", False) and hasattr(options, "route"):
            print(route.describe(cast(SourceTarget, arguments.select_target(options))))
        else:
            options.run(options)
    except (ForkError, OSError) as error:
        log.error("%s", error, exc_info=options.debug)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted; the same command goes on from here", exc_info=options.debug)
        return 128 + signal.SIGINT
    return 0
