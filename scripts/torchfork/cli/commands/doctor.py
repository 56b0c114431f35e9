"""Check that this machine can build the fork, and say how to mend what it lacks."""

import argparse
import textwrap

from torchfork.cli import options as arguments
from torchfork.tasks import doctor
from torchfork.util.errors import MachineError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)


def run(options: argparse.Namespace) -> None:
    target = arguments.select_target(options)
    results = list(doctor.examine(target))
    for result in results:
        lead = f"{'ok' if result.is_fine else 'PROBLEM':9}{result.subject:10}"
        print(lead + textwrap.indent(result.text, " " * len(lead)).lstrip(), flush=True)
    build = f"{'source build' if target.has_whole_tree else 'graft'} of {target.pin.name}"
    if problems := [result.subject for result in results if not result.is_fine]:
        raise MachineError(f"not ready for a {build}: see {', '.join(problems)} above.")
    print(f"This machine is ready for a {build}.")
