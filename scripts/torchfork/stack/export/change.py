"""What `export` and `import` share: patches and overlay files go in, and a draft comes out."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from torchfork.config.project import SERIES, Project
from torchfork.stack.draft import Draft, File
from torchfork.stack.patchfile import Commit
from torchfork.util.yamledit import Editor

_DROP_WHEN = "Upstream has this change."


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
            name = _file_name(commit.subject, taken)
            self.reasons[name] = commit.subject
            self.draft.put(f"patches/{name}", file)
        self._named.add(name)
        return name

    def put_in_order(self, wanted: Sequence[str], dropped: Collection[str] = ()) -> None:
        """Make the series list `wanted` in this order, and not `dropped`."""
        order = _arrange(self.listed, wanted, dropped)
        series = self.project.series
        if order != self.listed or (self.draft.changes and not series.path.exists()):
            self.draft.put(SERIES, File(relist(series.editor(), order, self.reasons)))


def _file_name(subject: str, taken: Collection[str]) -> str:
    """Return an unused name for the patch of a new commit."""
    words = re.sub(r"[^a-z0-9]+", "-", subject.lower()).strip("-")
    stem = (words if len(words) <= 52 else words[:53].rpartition("-")[0]) or "change"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}.patch" for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _arrange(listed: Sequence[str], wanted: Sequence[str], dropped: Iterable[str]) -> list[str]:
    """Bring those of `listed` that are `wanted` into that order. The others stay where they are."""
    gone = set(dropped)
    moved = (name for name in wanted if name in listed)
    order = [next(moved) if name in wanted else name for name in listed if name not in gone]
    place = len(order)
    for name in reversed(wanted):
        if name in listed:
            place = order.index(name)
        else:
            order.insert(place, name)
    return order


def relist(series: Editor, order: Sequence[str], reasons: Mapping[str, str]) -> bytes:
    """Return the file with the patches `order`. `reasons` has a `why` for each new one."""
    places = {entry["file"].strip(): n for n, entry in enumerate(series.data["patches"])}

    def new(name: str) -> dict[str, object]:
        return {"file": name, "why": reasons[name].strip() or name, "drop_when": _DROP_WHEN}

    series.arrange("patches", [places[name] if name in places else new(name) for name in order])
    return bytes(series)
