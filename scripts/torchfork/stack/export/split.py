"""Which of the changes in a line of commits belong to patches, and which to the overlay."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from torchfork.stack.draft import File
from torchfork.stack.patchfile import Commit, Section, read_commit
from torchfork.util.errors import CommandError
from torchfork.util.repository import Repository


@dataclass
class Splitter:
    """Takes commits in order. A new file goes to the overlay unless a patch must carry it."""

    repo: Repository  # from `without_settings`
    owned: set[str]  # the files that only a patch may change
    overlaid: frozenset[str] = frozenset()  # those that are known to be in the overlay

    def patch_part(self, commit: Commit) -> Commit:
        """Return `commit` without what it does to files of the overlay."""
        touched = {section.new for section in commit.patch.sections}
        self.owned |= self._ignored(touched - self.owned - self.overlaid)
        if any(s.new in self.owned and s.old not in self.owned for s in commit.patch.sections):
            # A patch cannot rename a file of the overlay, which comes after it.
            commit = read_commit(self.repo, commit.id, "--no-renames")
        kept = tuple(filter(self._is_for_patch, commit.patch.sections))
        self.owned.update(section.new for section in kept)
        return replace(commit, patch=replace(commit.patch, sections=kept))

    def overlay(self, commit: str) -> dict[str, str]:
        """Return the files of `commit` that no patch accounts for, as git lists them."""
        return {
            path: e for path, e in self.repo.list_files(commit).items() if path not in self.owned
        }

    def _is_for_patch(self, section: Section) -> bool:
        return section.old in self.owned or section.is_submodule

    def _ignored(self, paths: Iterable[str]) -> set[str]:
        """Return those that a rebase would not take from the overlay, such as `*.so`."""
        names = b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths)
        repo = self.repo.with_env({"GIT_LITERAL_PATHSPECS": "0"})  # check-ignore refuses it
        with suppress(CommandError):  # its way to say "none"
            if names:
                return {
                    name[2:] for name in repo.fields("check-ignore", "-z", "--stdin", stdin=names)
                }
        return set()


def read_file(repo: Repository, entry: str | None) -> File | None:
    if entry is None:
        return None
    mode, _, blob = entry.split()
    return File(repo.run("cat-file", "blob", blob), int(mode, 8))
