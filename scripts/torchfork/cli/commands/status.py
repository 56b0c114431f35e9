"""Show the pins, the patches, the stack's size, and how far behind upstream it is."""

import argparse
import sys

from torchfork.cli import options as arguments
from torchfork.tasks import status
from torchfork.upstream import history
from torchfork.upstream.history import History
from torchfork.util.interpreter import Interpreter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pin", help="the pin to measure the stack on, instead of the default")
    parser.add_argument("--python", help="count the releases for this interpreter")
    history.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    project = arguments.select_project(options)
    pin = project.pins.named(options.pin) if options.pin else project.pins.default
    python = Interpreter.probe(options.python or sys.executable)
    print(status.describe_pins(project, python), end="\n\n")
    print(status.describe_stack(project, pin), end="\n\n", flush=True)  # before asking the index
    print(status.describe_releases_behind(pin, python), flush=True)
    if options.mirror:  # unasked, a first fetch of upstream's git would take too long
        print(status.describe_commits_behind(pin, History.open(project, python, options.mirror)))
