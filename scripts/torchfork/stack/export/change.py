"""What `export` and `import` share: patches and overlay files go in, and a draft comes out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from torchfork.config.project import SERIES, Project
from torchfork.stack.draft import Draft, File
from torchfork.stack.export import listing
from torchfork.stack.patchfile import Commit


@dataclass
class StackChange:
    project: Project
    draft: Draft
    reasons: dict[str, str] = field(default_factory=dict)  # the `why` of each new patch
    _named: set[str] = field(default_factory=set)

    @property
    def listed(self) -> list[str]:
        """The patches of the stack that is written to, for every pin."""
        series = self.project.series
        return [patch.name for patch in series.patches if patch.is_on_top == series.is_on_top]

    def add_patch(self, commit: Commit, in_use: Collection[str] = ()) -> str:
        """Give a new commit a file, and return its name. `in_use` belong to other commits."""
        file = File(bytes(commit.patch))
        for name in self.listed:  # a run that was killed may have got this far
            is_free = name not in in_use and name not in self._named
            if is_free and self.draft.current(f"patches/{name}") == file:
                break
        else:
            taken = {patch.name for patch in self.project.series.patches} | self._named
            name = listing.file_name(commit.subject, taken)
            self.reasons[name] = commit.subject
            self.draft.put(f"patches/{name}", file)
        self._named.add(name)
        return name

    def put_in_order(self, wanted: Sequence[str], dropped: Collection[str] = ()) -> None:
        """Make the series list `wanted` in this order, and not `dropped`."""
        order = listing.arrange(self.listed, wanted, dropped)
        series = self.project.series
        if order != self.listed or (self.draft.changes and not series.path.exists()):
            self.draft.put(SERIES, File(listing.relist(series.editor(), order, self.reasons)))
