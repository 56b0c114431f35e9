"""Turn a branch of an existing fork into a stack."""

import argparse

from torchfork.cli import options as arguments
from torchfork.stack.export.from_fork import import_branch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", help="the fork's path or address")
    parser.add_argument("branch", nargs="?", default="HEAD", help="a branch, tag or commit of it")
    parser.add_argument(
        "--since",
        metavar="UPSTREAM",
        help="a branch, tag or commit of upstream's there (default: the newest pin in the branch)",
    )
    parser.add_argument(
        "--alone", action="store_true", help="start a stack in the place of ours, not on top of it"
    )


def run(options: argparse.Namespace) -> None:
    if options.stack:
        options.stack.expanduser().mkdir(parents=True, exist_ok=True)
    project = arguments.select_project(options)
    import_branch(
        project, options.repository, options.branch, since=options.since, alone=options.alone
    )
