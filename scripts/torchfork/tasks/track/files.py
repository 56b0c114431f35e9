"""The files of upstream's that the fork depends on, and how they have changed."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from torchfork.tasks.track.comparison import Comparison
from torchfork.tasks.track.report import Alarm, FileRow
from torchfork.upstream import layout
from torchfork.upstream.history.model import Revision

_USES = ("patched", "included", "reached")
_CORE = ("c10/core/", "c10/cuda/", "aten/src/ATen/core/")


def watched(comparison: Comparison, patched: Collection[str]) -> dict[str, str]:
    """Map each such file to how the fork uses it."""
    old, new = comparison.paths
    code = "\n".join(comparison.native.values())
    included = {
        layout.history_path(f"torch/include/{name}")
        for name in re.findall(r'(?m)^\s*#\s*include\s*[<"](.+?)[>"]', code)
    }
    # All that those include would be hundreds. But c10::StorageImpl, say, is in StorageImpl.h.
    types = {f"{name}.h" for name in re.findall(r"\b(?:c10|at)::(?:\w+::)*([A-Z]\w+)", code)}
    reached = {p for p in old if p.startswith(_CORE) and PurePosixPath(p).name in types}
    uses: dict[str, str] = {}
    for use, paths in (("reached", reached), ("included", included), ("patched", patched)):
        uses |= {path: use for path in paths if path and (path in old or path in new)}
    return uses


def changed(
    comparison: Comparison, uses: Mapping[str, str], releases: Sequence[Revision]
) -> tuple[FileRow, ...]:
    """Return those that differ, the ones that we lean on hardest first."""
    steps = {
        later.label: _lines(comparison, earlier, later, uses)
        for earlier, later in pairwise([comparison.old, *releases])
    }
    rows = [
        FileRow(path, uses[path], *lines, tuple(label for label in steps if path in steps[label]))
        for path, lines in _lines(comparison, comparison.old, comparison.new, uses).items()
    ]
    return tuple(sorted(rows, key=lambda r: (_USES.index(r.use), -r.added - r.deleted, r.path)))


def alarms(comparison: Comparison, uses: Mapping[str, str]) -> Iterator[Alarm]:
    old, new = comparison.paths
    if gone := sorted(path for path in old - new if uses.get(path) == "included"):
        yield Alarm("header-gone", "Headers that the overlay includes are gone", tuple(gone))
    if taken := sorted(new & comparison.overlay.keys()):
        yield Alarm("path-taken", "Upstream now has files that the overlay adds", tuple(taken))


def _lines(
    comparison: Comparison, old: Revision, new: Revision, paths: Collection[str]
) -> dict[str, tuple[int, int]]:
    if not paths:  # which git would take for all
        return {}
    command = ["diff-tree", "-r", "-z", "--numstat", old.commit, new.commit, "--", *paths]
    rows = (row.split("\t", 2) for row in comparison.history.repo.fields(*command))
    # A binary file has dashes for numbers.
    return {path: (_count(added), _count(deleted)) for added, deleted, path in rows}


def _count(field: str) -> int:
    return int(field) if field.isdecimal() else 0
