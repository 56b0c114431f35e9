"""Build, and write one small file that runs and checks the fork on a host with stock torch."""

from dataclasses import dataclass

from torchfork.cli.options import OnPin
from torchfork.tasks import pipeline
from torchfork.util.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Command(OnPin):
    def run(self) -> None:
        if self.route == "source":
            raise ConfigError("a bundle holds a graft. Take a source build's wheel to the host.")
        pipeline.bundle(self.select())
