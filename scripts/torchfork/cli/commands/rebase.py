"""Apply the patches and the overlay to the pin, in a git repository."""

import argparse
import logging

from torchfork.cli import options as arguments
from torchfork.stack.onto import conflict, moving
from torchfork.stack.rebase import rebase
from torchfork.tasks import choice as destination
from torchfork.tasks import pipeline as steps
from torchfork.util import files
from torchfork.util.errors import ConfigError, MachineError

log = logging.getLogger(__name__)

# The commands that would work on the default pin if nox handed them --onto.
_ON_A_PIN = {"test", "bench", "sanitize", "export"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    destination.add_arguments(parser)
    ending = parser.add_mutually_exclusive_group()
    ending.add_argument(
        "--continue",
        dest="resume",
        action="store_true",
        help="write the resolved conflict to patches/, and go on",
    )
    ending.add_argument(
        "--abort", action="store_true", help="put the tree back as it was before the conflict"
    )


def run(options: argparse.Namespace) -> None:
    _refuse_to_part_from_other_sessions(options)
    if options.resume or options.abort:
        _end_conflict(options)
        return
    target = destination.select(options, is_for_build=False)
    if not target.tree_folder.exists() and not options.onto:
        # A download follows. Say now what the build after it will miss.
        try:
            steps.prepare(target)
        except MachineError as error:
            log.warning("a build will fail: %s", error)
    with files.locked(target.folder):
        if options.onto:
            moving.rebase_onto(target, destination.remember(options, target))
        else:
            rebase(target)


def _end_conflict(options: argparse.Namespace) -> None:
    tree = conflict.find(arguments.select_project(options), options.onto or options.pin)
    with files.locked(tree.path.parent):
        if options.abort:
            moving.abort(tree)
        else:
            recalled = destination.recall(options, conflict.Waiting.read(tree).options)
            moving.resume(destination.select(recalled, is_for_build=False), tree)


def _refuse_to_part_from_other_sessions(options: argparse.Namespace) -> None:
    if options.pin:
        return
    strays = _ON_A_PIN if options.onto else _ON_A_PIN | {"build"}
    if (options.onto or options.resume) and (names := sorted(strays.intersection(options.beside))):
        raise ConfigError(
            f"`{names[0]}` would work on the default pin, and not where the rebase goes. "
            "Run the rebase alone, or name a pin with --pin. `bump` makes a release a pin."
        )
