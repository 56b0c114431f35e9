"""Two states of upstream, and the fork's sources to hold them against."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torchfork.config.project import Project
from torchfork.upstream import layout
from torchfork.upstream.history import History, Revision


@dataclass(frozen=True)
class Comparison:
    project: Project
    history: History
    old: Revision
    new: Revision
    ahead: Sequence[Revision]  # after `old`, up to `new`

    def read(self, path: str) -> tuple[str, str]:
        """Return the old and the new text of a file of upstream's; empty where it is missing."""
        repo = self.history.repo
        old, new = (
            repo.run("cat-file", "blob", name) if repo.succeeds("cat-file", "-e", name) else b""
            for name in (f"{self.old.commit}:{path}", f"{self.new.commit}:{path}")
        )
        return old.decode(errors="replace"), new.decode(errors="replace")

    @cached_property
    def paths(self) -> tuple[set[str], set[str]]:
        """Upstream's files, before and after."""
        old, new = (
            set(self.history.repo.fields("ls-tree", "-r", "-z", "--name-only", end.commit))
            for end in (self.old, self.new)
        )
        return old, new

    @cached_property
    def overlay(self) -> dict[str, str]:
        """The text of each file of the overlay, by its path in the tree."""
        return {
            path.relative_to(layer.overlay).as_posix(): path.read_text("utf-8-sig", "replace")
            for layer in self.project.layers(self.old.pin)
            for path in sorted(layer.overlay.rglob("*"))
            if path.is_file()
        }

    @cached_property
    def native(self) -> dict[str, str]:
        """The C++ among them."""
        return {path: text for path, text in self.overlay.items() if layout.is_native(path)}
