"""Add a release as a pin, test the stack on it, and make it the default if all passes."""

import argparse

from torchfork.cli import options as arguments
from torchfork.tasks.bump import bump


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("version", metavar="VERSION", help="such as 2.16.0, or a pin")
    parser.add_argument("--base", help="instead of downloading torch, use this wheel of VERSION")
    parser.add_argument("--python", help="the interpreter to build for (default: this one)")


def run(options: argparse.Namespace) -> None:
    project = arguments.select_project(options)
    bump(project, options.version, base=options.base, python=options.python)
