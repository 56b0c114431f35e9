"""Rebase, and build the tree into a wheel in dist/."""

from dataclasses import dataclass

from torchfork.cli.options import OnRevision
from torchfork.tasks import pipeline


@dataclass(frozen=True, kw_only=True)
class Command(OnRevision):
    def run(self) -> None:
        pipeline.build(self.select())
