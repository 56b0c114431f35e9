"""Apply the patches and the overlay to the pin, in a git repository."""

import argparse
import logging

from torchfork import arguments, files, steps
from torchfork.errors import MachineError
from torchfork.rebase import rebase

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)


def run(options: argparse.Namespace) -> None:
    target = arguments.select_target(options)
    if not target.tree_folder.exists():
        # A download follows. Say now what the build after it will miss.
        try:
            steps.prepare(target)
        except MachineError as error:
            log.warning("a build will fail: %s", error)
    with files.locked(target.folder):
        rebase(target)
