"""Which patch changed an entry of upstream's operator yaml. For error messages only."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from torchfork.stack.commits import Change
from torchfork.stack.results import Rebased
from torchfork.stack.tree import STACK, UPSTREAM
from torchfork.upstream import layout

_ENTRY_START = re.compile(r"(?m)^(?=- )")
_ENTRY_NAME = re.compile(r"- (?:func|name): *([\w.]+)")


@dataclass(frozen=True)
class _Edit:
    culprit: str
    path: str
    before: str
    after: str

    def operators(self) -> set[str]:
        entries = _entries(self.before) ^ _entries(self.after)
        return {match[1] for match in map(_ENTRY_NAME.match, entries) if match}


@dataclass(frozen=True)
class Blame:
    """Each method returns the names of patches: all that are suspect, if it cannot tell."""

    rebased: Rebased

    def operator(self, name: str) -> str:
        return self._names(edit for edit in self._edits if name in edit.operators())

    def line(self, path: str, text: str) -> str:
        return self._names(
            edit
            for edit in self._edits
            if edit.path == path and edit.before.count(text) != edit.after.count(text)
        )

    def message(self, text: str) -> str:
        """Go by the operators and the lines that an error message of torchgen's mentions."""
        names = set(re.findall(r"\w+(?:\.\w+)?", text))
        for path in layout.OPERATOR_YAML:
            lines = self._read(self.rebased.snapshot, path).splitlines()
            for number in re.findall(rf'{re.escape(path)}"?(?:, line |:)(\d+)', text):
                names.update(_ENTRY_NAME.findall("\n".join(lines[: int(number)]))[-1:])
        return self._names(edit for edit in self._edits if names & edit.operators())

    def _names(self, edits: Iterable[_Edit]) -> str:
        return ", ".join(dict.fromkeys(edit.culprit for edit in list(edits) or self._edits))

    @cached_property
    def _edits(self) -> list[_Edit]:
        return [
            _Edit(culprit, path, self._read(old, path), self._read(new, path))
            for culprit, old, new in self._steps()
            for path in self.rebased.repo.changes(old, new)
            if path in layout.OPERATOR_FILES
        ]

    def _steps(self) -> Iterator[tuple[str, str, str]]:
        repo = self.rebased.repo
        patches = {
            Change.from_patch(repo, result.patch).message.partition("\n")[0]: result.patch.name
            for result in self.rebased.patches
        }
        for row in repo.fields("log", "-z", "--reverse", "--format=%H %s", f"{UPSTREAM}..{STACK}"):
            commit, _, subject = row.partition(" ")
            yield patches.get(subject, subject), f"{commit}^", commit
        yield "an edit in the tree", STACK, self.rebased.snapshot

    def _read(self, revision: str, path: str) -> str:
        return self.rebased.repo.text("show", f"{revision}:{path}")


def _entries(text: str) -> set[str]:
    return {entry.strip() for entry in _ENTRY_START.split(re.sub(r"(?m)^#.*\n", "", text))}
