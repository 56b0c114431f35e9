"""Merging a patch three ways.

Note [Where a patch comes from]
~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
A merge needs the files as they were before the patch, and a patch holds only three lines around
each change. So the stack is applied on a pin that takes the patch as it is, and the files before
and after the patch are copied from there. That works across repositories, and for a patch whose
`index` lines are stale. Those lines serve only when no pin takes the patch.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from packaging.version import Version

from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.config.series import Patch
from torchfork.stack.commits import Change, CommitChain, DoesNotApply
from torchfork.util.errors import CommandError
from torchfork.util.repository import Repository


@dataclass(frozen=True)
class PinTree:
    """Upstream's files at a pin."""

    pin: Pin
    repo: Repository
    commit: str


PinTrees = Callable[[Patch], Iterable[PinTree]]


def pins_to_merge_from(project: Project, patch: Patch, release: Version) -> list[Pin]:
    """Return the pins that `patch` is for: the default, then from `release` down, then up."""
    pins = project.pins_of(patch)
    older = sorted((p for p in pins if p.release <= release), key=lambda p: p.release, reverse=True)
    newer = sorted((p for p in pins if p.release > release), key=lambda p: p.release)
    return sorted(older + newer, key=lambda pin: pin != project.pins.default)


@dataclass(frozen=True)
class Merge:
    """The three commits of a merge. `after` is the patch, and `before` its parent."""

    onto: str
    before: str
    after: str
    from_pin: str | None  # the pin that those two come from, if one did

    @classmethod
    def prepare(
        cls,
        project: Project,
        repo: Repository,
        onto: str,
        patch: Patch,
        pin_trees: PinTrees,
        paths: frozenset[str],
    ) -> Merge | None:
        """Set up the merge of the patch's part for `paths`; None if its old files are nowhere."""
        change = Change.from_patch(repo, patch)
        for pin, other, before in _ancestors(project, repo, patch, change, pin_trees):
            with CommitChain.starting_at(other, before) as chain:
                old_files = chain.files()
                try:
                    if not chain.apply(change, only=paths, may_merge=False):
                        continue
                except DoesNotApply:
                    continue
            with repo.scratch_index() as index:
                index.run("read-tree", onto)
                if pin:  # git looks among the files that are new for those that upstream moved
                    _remove(index, set(index.fields("ls-files", "-z")) - old_files)
                _copy(other, before, paths, index)
                before = index.commit_index("Before the patch", parent=None)
                _copy(other, chain.tip, paths, index)
                after = index.commit_index(change.message, parent=before, author=change.author)
            return cls(onto, before, after, pin.name if pin else None)
        return None

    def run(self, repo: Repository, ours: str = "upstream", theirs: str = "patch") -> list[str]:
        """Merge into the index and the working files, and return the paths that conflict."""
        labelled = repo.with_env({f"GITHEAD_{self.onto}": ours, f"GITHEAD_{self.after}": theirs})
        command = ["merge-recursive", self.before, "--", self.onto, self.after]
        try:
            labelled.run("-c", "merge.directoryRenames=false", *command)
        except CommandError:
            if not unmerged(repo):
                raise
        return unmerged(repo)

    def commit(self, repo: Repository) -> str:
        """Return the merged patch as a commit, touching no working file. Raises `DoesNotApply`."""
        change = Change.from_commit(repo, self.after)
        with repo.scratch_index() as index, tempfile.TemporaryDirectory() as folder:
            index.run("read-tree", self.onto)
            if conflicts := self.run(index.with_env({"GIT_WORK_TREE": folder})):
                raise DoesNotApply(conflicts)
            return index.commit_index(change.message, parent=self.onto, author=change.author)


def in_turn(
    project: Project, repo: Repository, chain: CommitChain, patches: Iterable[Patch]
) -> Iterator[Patch]:
    """Yield `patches`, and commit our overlay before those of a stack on top, which may edit it."""
    for is_on_top, layer in groupby(patches, key=lambda patch: patch.is_on_top):
        if is_on_top:
            chain.add_tree(repo.store_folder(project.root / "overlay"), "Add the overlay")
        yield from layer


def unmerged(repo: Repository) -> list[str]:
    return sorted({row.split("\t", 1)[1] for row in repo.fields("ls-files", "-z", "--unmerged")})


def _ancestors(
    project: Project, repo: Repository, patch: Patch, change: Change, pin_trees: PinTrees
) -> Iterator[tuple[Pin | None, Repository, str]]:
    """Yield commits that the patch may apply on. See Note [Where a patch comes from]."""
    for tree in pin_trees(patch):
        patches = project.series.patches_for(tree.pin.release)
        with CommitChain.starting_at(tree.repo, tree.commit) as chain:
            for earlier in in_turn(project, tree.repo, chain, patches):
                if earlier == patch:
                    break
                below = Change.from_patch(tree.repo, earlier)
                with suppress(DoesNotApply):
                    chain.apply(below, below.without(below.needs - chain.files()), may_merge=False)
        yield tree.pin, tree.repo, chain.tip

    for other in (repo, *map(Repository, project.tree_folders())):
        with other.scratch_index() as index, suppress(CommandError):
            index.run("apply", f"--build-fake-ancestor={index.index_file}", stdin=change.diff)
            yield None, other, index.commit_index("Before the patch", parent=None)


def _copy(source: Repository, commit: str, paths: Collection[str], index: Repository) -> None:
    """Make `paths` in the index of one repository what they are at a commit of another."""
    listing = source.run("ls-tree", "-r", "-z", commit, "--", *paths)
    if source.path != index.path:
        blobs = b"".join(row.split()[2] + b"\n" for row in listing.split(b"\0")[:-1])
        index.run("unpack-objects", "-q", stdin=source.run("pack-objects", "--stdout", stdin=blobs))
    _remove(index, paths)
    index.run("update-index", "-z", "--index-info", stdin=listing)


def _remove(index: Repository, paths: Iterable[str]) -> None:
    names = b"".join(bytes(Path(path)) + b"\0" for path in paths)
    index.run("update-index", "--force-remove", "-z", "--stdin", stdin=names)
