"""Add a release as a pin, test the stack on it, and make it the default if all passes."""

from dataclasses import dataclass

from torchfork.cli.options import PYTHON, OnProject, option
from torchfork.tasks.bump import bump
from torchfork.tasks.choice import Choice


@dataclass(frozen=True, kw_only=True)
class Command(OnProject):
    version: str = option("such as 2.16.0, or a pin", spelling="version", metavar="VERSION")
    base: str | None = option("instead of downloading torch, use this wheel of VERSION")
    python: str | None = option(PYTHON)

    def run(self) -> None:
        bump(self.project, self.version, Choice(base=self.base, python=self.python))
