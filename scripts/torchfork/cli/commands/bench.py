"""Build, and run `python -m bench` in the wheel; other arguments go to it."""

from dataclasses import dataclass

from torchfork.cli.options import OnPin
from torchfork.tasks import pipeline
from torchfork.testing import suites


@dataclass(frozen=True, kw_only=True)
class Command(OnPin):
    takes_rest = True

    def run(self) -> None:
        suites.bench(self.project, pipeline.build_and_install(self.select()), self.rest)
