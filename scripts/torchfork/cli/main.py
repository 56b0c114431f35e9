"""The command line: it finds the command in `commands/`, and reports its errors."""

import argparse
import importlib
import logging
import pkgutil
import signal
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from types import ModuleType

from torchfork.cli import commands
from torchfork.cli.options import OnProject
from torchfork.util.errors import ForkError
from torchfork.util.repository import check_git

log = logging.getLogger("torchfork")


def _commands() -> dict[str, ModuleType]:
    return {
        found.name.rstrip("_"): importlib.import_module(f"{commands.__name__}.{found.name}")
        for found in pkgutil.iter_modules(commands.__path__)
    }


def _add_options(parser: argparse.ArgumentParser, command: type[OnProject]) -> None:
    exclusive, section = (
        cache(parser.add_mutually_exclusive_group),
        cache(parser.add_argument_group),
    )
    common = fields(OnProject)
    for option in sorted(fields(command), key=lambda option: option in common):
        if how := dict(option.metadata):
            spelling = how.pop("spelling", "--" + option.name.replace("_", "-"))
            how |= {"dest": option.name} if spelling.startswith("-") else {}
            group = section(how.pop("section")) if "section" in how else parser
            (exclusive() if how.pop("exclusive", False) else group).add_argument(spelling, **how)


def parse(argv: Sequence[str] | None) -> OnProject:
    parser = argparse.ArgumentParser("torchfork", description="Rebase, build and test the fork.")
    subparsers = parser.add_subparsers(required=True, dest="command")
    kinds: dict[str, type[OnProject]] = {}
    for name, module in _commands().items():
        kinds[name] = module.Command
        subparser = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # the fields have the defaults
        )
        _add_options(subparser, module.Command)

    found, rest = parser.parse_known_args(argv)
    name = vars(found).pop("command")
    command = kinds[name](**vars(found))
    is_taken = command.takes_rest or command.keep_unknown
    for other in sorted((kinds.keys() - {name}) & set(command.beside)):
        _, rest = subparsers.choices[other].parse_known_args(rest)
        is_taken |= kinds[other].takes_rest
    if rest and not is_taken:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return replace(command, rest=[word for word in rest if word != "--"])


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)


def main(argv: Sequence[str] | None = None) -> int:
    command = parse(argv)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    log.handlers = [handler]
    log.setLevel(logging.DEBUG if command.debug else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        check_git()
        command.start()
    except (ForkError, OSError) as error:
        log.error("%s", error, exc_info=command.debug)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted; the same command goes on from here", exc_info=command.debug)
        return 128 + signal.SIGINT
    return 0
