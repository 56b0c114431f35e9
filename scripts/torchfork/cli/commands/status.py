"""Show the pins, the patches, the stack's size, and how far behind upstream it is."""

from dataclasses import dataclass

from torchfork.cli.options import GIT_MIRROR, OnProject, option
from torchfork.tasks import status
from torchfork.upstream.history.opening import open_history
from torchfork.util.interpreter import Interpreter


@dataclass(frozen=True, kw_only=True)
class Command(OnProject):
    pin: str | None = option("the pin to measure the stack on, instead of the default")
    python: str | None = option("count the releases for this interpreter")
    mirror: str | None = option(GIT_MIRROR, metavar="PLACE")

    def run(self) -> None:
        project = self.project
        pin, python = project.pins.named(self.pin), Interpreter.probe(self.python)
        print(status.describe_pins(project, python), end="\n\n")
        print(status.describe_stack(project, pin), end="\n\n", flush=True)  # the index may be slow
        print(status.describe_releases_behind(pin, python), flush=True)
        if self.mirror:  # unasked, a first fetch of upstream's git would take too long
            print(status.describe_commits_behind(pin, open_history(project, python, self.mirror)))
