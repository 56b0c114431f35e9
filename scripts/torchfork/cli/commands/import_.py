"""Turn a branch of an existing fork into a stack."""

from dataclasses import dataclass

from torchfork.cli.options import OnProject, flag, option
from torchfork.stack.export.from_fork import import_branch


@dataclass(frozen=True, kw_only=True)
class Command(OnProject):
    repository: str = option("the fork's path or address", spelling="repository")
    branch: str = option("a branch, tag or commit of it", "HEAD", spelling="branch", nargs="?")
    since: str | None = option(
        "a branch, tag or commit of upstream's there (default: the newest pin in the branch)",
        metavar="UPSTREAM",
    )
    alone: bool = flag("start a stack in the place of ours, not on top of it")

    def run(self) -> None:
        if self.stack:
            self.stack.expanduser().mkdir(parents=True, exist_ok=True)
        import_branch(
            self.project, self.repository, self.branch, since=self.since, alone=self.alone
        )
