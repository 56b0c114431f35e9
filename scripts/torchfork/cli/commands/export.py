"""Write the tree's commits back to patches/ and overlay/."""

from dataclasses import dataclass

from torchfork.cli.options import OnPin, flag
from torchfork.stack.export.from_tree import export


@dataclass(frozen=True, kw_only=True)
class Command(OnPin):
    check: bool = flag("write nothing, and fail if there is anything to write")

    def run(self) -> None:
        export(self.select().target, check=self.check)
