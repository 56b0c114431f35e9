"""Check that this machine can build the fork, and say how to mend what it lacks."""

import textwrap
from dataclasses import dataclass

from torchfork.cli.options import OnPin
from torchfork.tasks import doctor
from torchfork.util.errors import MachineError


@dataclass(frozen=True, kw_only=True)
class Command(OnPin):
    def run(self) -> None:
        route = self.select()
        results = list(doctor.examine(route))
        for result in results:
            lead = f"{'ok' if result.is_fine else 'PROBLEM':9}{result.subject:10}"
            print(lead + textwrap.indent(result.text, " " * len(lead)).lstrip(), flush=True)
        build = f"{route.title} of {route.target.pin.name}"
        if problems := [result.subject for result in results if not result.is_fine]:
            raise MachineError(f"not ready for a {build}: see {', '.join(problems)} above.")
        print(f"This machine is ready for a {build}.")
