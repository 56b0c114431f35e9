"""Build, and write one small file that runs and checks the fork on a host with stock torch."""

import argparse

from torchfork.cli import options as arguments
from torchfork.tasks import pipeline as steps
from torchfork.util.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)


def run(options: argparse.Namespace) -> None:
    if options.route == "source":
        raise ConfigError("a bundle holds a graft. Take a source build's wheel to the host.")
    steps.bundle(arguments.select_target(options))
