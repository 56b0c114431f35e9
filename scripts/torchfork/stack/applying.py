"""What becomes of each patch on a given upstream commit."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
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
    """Return what becomes on `commit` of each patch for `release`. Touches no working file.

    A patch that conflicts is left out, and the others go on. A merge starts from a pin on which
    the patch applies: `locate` gives a pin's commit in `repo`, or None if it is not at hand.
    """
    find = locate or partial(_locate, repo)

    def pin_trees(patch: Patch) -> Iterator[PinTree]:
        for pin in pins_to_merge_from(project, patch, release):
            if found := find(pin):
                yield PinTree(pin, repo, found)

    patches = project.series.patches_for(release)
    return try_patches(project, repo, commit, patches, pin_trees, is_whole=is_whole)


def try_patches(
    project: Project,
    repo: Repository,
    commit: str,
    patches: Iterable[Patch],
    pin_trees: PinTrees,
    *,
    is_whole: bool,
) -> list[PatchResult]:
    with CommitChain.starting_at(repo, commit) as chain:
        turns = in_turn(project, repo, chain, patches)
        return [place(project, repo, chain, patch, pin_trees, is_whole=is_whole) for patch in turns]


def place(
    project: Project,
    repo: Repository,
    chain: CommitChain,
    patch: Patch,
    pin_trees: PinTrees,
    *,
    is_whole: bool,
) -> PatchResult:
    """Commit `patch` on `chain`, unless it conflicts or is absorbed, and say how that went."""
    change = Change.from_patch(repo, patch)
    missing = frozenset() if is_whole else change.needs - chain.files()
    result = partial(PatchResult, patch, hashlib.sha256(change.diff).hexdigest(), change.paths)
    prepare = partial(Merge.prepare, project, repo, chain.tip, patch, pin_trees=pin_trees)

    def checked(missing: frozenset[str]) -> frozenset[str]:
        return change.needs - missing if missing else change.paths

    def verdict(is_committed: bool, status: PatchStatus, merge: Merge | None = None) -> PatchResult:
        status = (
            PatchStatus.UNCHECKED if missing else status if is_committed else PatchStatus.ABSORBED
        )
        return result(status, missing, merge)

    # If another pin has a file that this wheel lacks, upstream has moved or deleted it.
    gone = frozenset(filter(_is_shipped, missing))
    merge = prepare(checked(missing - gone)) if gone else None
    if merge:
        missing -= gone
    else:
        try:
            return verdict(
                chain.apply(change, only=checked(missing), may_merge=False), PatchStatus.CLEAN
            )
        except DoesNotApply as refusal:
            merge = prepare(checked(missing))
            if merge is None:
                return result(PatchStatus.CONFLICTING, refusal.paths)
    try:
        merged = Change.from_commit(repo, merge.commit(repo))
    except DoesNotApply as conflict:
        return result(PatchStatus.CONFLICTING, conflict.paths, merge)
    return verdict(chain.apply(merged), PatchStatus.MERGED, merge)


def _is_shipped(path: str) -> bool:
    return path in layout.OPERATOR_FILES or layout.tree_path(path) is not None


def _locate(repo: Repository, pin: Pin) -> str | None:
    """Find a pin in upstream's history, or in one that was made of wheels."""
    if repo.succeeds("cat-file", "-e", pin.commit):
        return pin.commit
    trailer = f"--grep=^Upstream-commit: {pin.commit}$"
    return repo.text("log", "--tags", "--no-walk", "--format=%H", trailer).partition("\n")[0]
