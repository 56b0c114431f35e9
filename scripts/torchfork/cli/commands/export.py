"""Write the tree's commits back to patches/ and overlay/."""

import argparse

from torchfork.cli import options as arguments
from torchfork.stack.export.from_tree import export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and fail if there is anything to write"
    )


def run(options: argparse.Namespace) -> None:
    export(arguments.select_target(options), check=options.check)
