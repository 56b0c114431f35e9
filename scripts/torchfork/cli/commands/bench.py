"""Build, and run `python -m bench` in the wheel; other arguments go to it."""

import argparse

from torchfork.cli import options as arguments
from torchfork.tasks import pipeline as steps
from torchfork.testing import suites

FORWARDS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)


def run(options: argparse.Namespace) -> None:
    target = arguments.select_target(options)
    suites.bench(target.project, steps.build_and_install(target), options.rest)
