"""Run long random programs under ASan and UBSan; other arguments name other tests."""

import argparse

from torchfork.cli import options as arguments
from torchfork.target.toolchain import Toolchain
from torchfork.tasks import pipeline as steps
from torchfork.testing import sanitize, suites
from torchfork.util.errors import ConfigError

FORWARDS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)


def run(options: argparse.Namespace) -> None:
    target = arguments.select_target(options)
    if target.has_whole_tree:
        raise ConfigError("sanitize instruments a graft. Leave out --route source.")
    target, toolchain = sanitize.instrument(target, Toolchain.find(target.python))
    variables = sanitize.variables(toolchain)
    python = steps.build_and_install(target, toolchain)
    suites.test_dtr(target.project, python, options.rest or sanitize.TESTS, **variables)
