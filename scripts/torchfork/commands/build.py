"""Rebase, and build the tree into a wheel in dist/."""

import argparse

from torchfork import arguments, steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)


def run(options: argparse.Namespace) -> None:
    steps.build(arguments.select_target(options))
