"""Apply the patches and the overlay to the pin, in a git repository."""

from dataclasses import dataclass

from torchfork.cli.options import OnRevision, flag
from torchfork.tasks import rebasing
from torchfork.util.errors import ConfigError

# The commands that would work on the default pin if nox handed them --onto.
_ON_A_PIN = {"test", "bench", "sanitize", "export"}


@dataclass(frozen=True, kw_only=True)
class Command(OnRevision):
    resume: bool = flag(
        "write the resolved conflict to patches/, and go on", spelling="--continue", exclusive=True
    )
    abort: bool = flag("put the tree back as it was before the conflict", exclusive=True)

    def run(self) -> None:
        self._refuse_to_part_from_other_sessions()
        if self.resume:
            rebasing.resume(self.project, self.onto or self.pin)
        elif self.abort:
            rebasing.abort(self.project, self.onto or self.pin)
        else:
            rebasing.start(self.project, self.choice)

    def _refuse_to_part_from_other_sessions(self) -> None:
        strays = set(self.beside) & (_ON_A_PIN if self.onto else _ON_A_PIN | {"build"})
        if strays and (self.onto or self.resume) and not self.pin:
            raise ConfigError(
                f"`{min(strays)}` would work on the default pin, and not where the rebase goes. "
                "Run the rebase alone, or name a pin with --pin. `bump` makes a release a pin."
            )
