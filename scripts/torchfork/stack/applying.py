"""What becomes of each patch on a given upstream commit."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from packaging.version import Version

from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.config.series import Patch
from torchfork.stack.commits import Change, CommitChain, DoesNotApply
from torchfork.stack.merge import Merge, PinTree, PinTrees, in_turn, pins_to_merge_from
from torchfork.stack.results import PatchResult, PatchStatus
from torchfork.upstream import layout
from torchfork.util.repository import Repository


def try_stack(
    project: Project,
    repo: Repository,
    commit: str,
    release: Version,
    *,
    is_whole: bool,
    locate: Callable[[Pin], str | None] | None = None,
) -> list[PatchResult]:
    """Return what becomes on `commit` of each patch for `release`.

    A merge starts from a pin on which the patch applies: `locate` gives a pin's commit in `repo`,
    or None if it is not at hand.
    """
    find = locate or partial(_locate, repo)

    def pin_trees(patch: Patch) -> Iterator[PinTree]:
        for pin in pins_to_merge_from(project, patch, release):
            if found := find(pin):
                yield PinTree(pin, repo, found)

    patcher = Patcher(project, repo, pin_trees, is_whole)
    return patcher.try_on(commit, project.series.patches_for(release))


@dataclass(frozen=True)
class Patcher:
    """Commits patches in `repo`, merging where it must. Touches no working file."""

    project: Project
    repo: Repository
    pin_trees: PinTrees
    is_whole: bool  # or else the files that wheels lack are missing

    def try_on(self, commit: str, patches: Iterable[Patch]) -> list[PatchResult]:
        """A patch that conflicts is left out, and the others go on."""
        with CommitChain.starting_at(self.repo, commit) as chain:
            return [self.place(chain, p) for p in in_turn(self.project, self.repo, chain, patches)]

    def place(self, chain: CommitChain, patch: Patch) -> PatchResult:
        """Commit `patch` on `chain`, unless it conflicts or is absorbed, and say how that went."""
        repo, change = self.repo, Change.from_patch(self.repo, patch)
        missing = frozenset() if self.is_whole else change.needs - chain.files()
        result = partial(PatchResult, patch, hashlib.sha256(change.diff).hexdigest(), change.paths)
        prepare = partial(Merge.prepare, self.project, repo, chain.tip, patch, self.pin_trees)

        # If another pin has a file that this wheel lacks, upstream has moved or deleted it.
        unshipped = frozenset(path for path in missing if not _is_shipped(path))
        merge = prepare(change.without(unshipped)) if unshipped != missing else None
        if merge:
            missing = unshipped
        else:
            try:
                is_new = chain.apply(change, only=change.without(missing), may_merge=False)
            except DoesNotApply as refusal:
                if not (merge := prepare(change.without(missing))):
                    return result(PatchStatus.CONFLICTING, refusal.paths)
        if merge:
            try:
                merged = merge.commit(repo)
            except DoesNotApply as conflict:
                return result(PatchStatus.CONFLICTING, conflict.paths, merge)
            is_new = chain.apply(Change.from_commit(repo, merged))
        if missing:
            return result(PatchStatus.UNCHECKED, missing, merge)
        applied = PatchStatus.MERGED if merge else PatchStatus.CLEAN
        return result(applied if is_new else PatchStatus.ABSORBED, missing, merge)


def _is_shipped(path: str) -> bool:
    return path in layout.OPERATOR_FILES or layout.tree_path(path) is not None


def _locate(repo: Repository, pin: Pin) -> str | None:
    """Find a pin in upstream's history, or in one that was made of wheels."""
    if repo.succeeds("cat-file", "-e", pin.commit):
        return pin.commit
    trailer = f"--grep=^Upstream-commit: {pin.commit}$"
    return repo.text("log", "--tags", "--no-walk", "--format=%H", trailer).partition("\n")[0]
