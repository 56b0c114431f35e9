"""Rebase, and build the tree into a wheel in dist/."""

import argparse

from torchfork.tasks import choice as destination
from torchfork.tasks import pipeline as steps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    destination.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    steps.build(destination.select(options, is_for_build=True))
