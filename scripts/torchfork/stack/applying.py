"""What becomes of each patch on a given upstream commit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial

from packaging.version import Version

from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.config.series import Patch
from torchfork.stack.commits import Chain, Change, DoesNotApply
from torchfork.stack.merge import Home, Homes, Merge, in_turn, likely_homes
from torchfork.upstream import layout
from torchfork.util.repository import Repository


class Fate(Enum):
    CLEAN = "clean"  # it applies as it is
    MERGED = "merged"  # upstream changed lines near it, and a three-way merge settles that
    ABSORBED = "absorbed"  # upstream has the change already
    CONFLICTING = "conflicting"
    UNCHECKED = "unchecked"  # it edits a file that wheels lack


@dataclass(frozen=True)
class PatchFate:
    patch: Patch
    fate: Fate
    paths: frozenset[str]  # every file that it touches
    trouble: frozenset[str]  # those that conflict, or are missing
    merge: Merge | None = None  # if it took one


def try_stack(
    project: Project,
    repo: Repository,
    commit: str,
    release: Version,
    *,
    is_whole: bool,
    locate: Callable[[Pin], str | None] | None = None,
) -> list[PatchFate]:
    """Return the fate on `commit` of each patch for `release`. Touches no working file.

    A patch that conflicts is left out, and the others go on. A merge starts from a pin on which
    the patch applies: `locate` gives a pin's commit in `repo`, or None if it is not at hand.
    """
    find = locate or partial(_locate, repo)

    def homes(patch: Patch) -> Iterator[Home]:
        for pin in likely_homes(project, patch, release):
            if found := find(pin):
                yield Home(pin, repo, found)

    patches = [p for p in project.series.patches if p.versions.contains(release, prereleases=True)]
    return try_patches(project, repo, commit, patches, homes, is_whole=is_whole)


def try_patches(
    project: Project,
    repo: Repository,
    commit: str,
    patches: Iterable[Patch],
    homes: Homes,
    *,
    is_whole: bool,
) -> list[PatchFate]:
    with Chain.starting_at(repo, commit) as chain:
        turns = in_turn(project, repo, chain, patches)
        return [place(project, repo, chain, patch, homes, is_whole=is_whole) for patch in turns]


def place(
    project: Project, repo: Repository, chain: Chain, patch: Patch, homes: Homes, *, is_whole: bool
) -> PatchFate:
    """Commit `patch` on `chain`, unless it conflicts or is absorbed, and say how that went."""
    change = Change.from_patch(repo, patch)
    missing = frozenset() if is_whole else change.needs - chain.files()
    prepare = partial(Merge.prepare, project, repo, chain.tip, patch, homes=homes)

    def checked(missing: frozenset[str]) -> frozenset[str]:
        return change.needs - missing if missing else change.paths

    def verdict(is_committed: bool, fate: Fate, merge: Merge | None = None) -> PatchFate:
        fate = Fate.UNCHECKED if missing else fate if is_committed else Fate.ABSORBED
        return PatchFate(patch, fate, change.paths, missing, merge)

    # If the patch's home has a file that this wheel lacks, upstream has moved or deleted it.
    gone = frozenset(filter(_is_shipped, missing))
    merge = prepare(checked(missing - gone)) if gone else None
    if merge:
        missing -= gone
    else:
        try:
            return verdict(chain.apply(change, only=checked(missing), may_merge=False), Fate.CLEAN)
        except DoesNotApply as refusal:
            merge = prepare(checked(missing))
            if merge is None:
                return PatchFate(patch, Fate.CONFLICTING, change.paths, refusal.paths)
    try:
        merged = merge.result(repo)
    except DoesNotApply as conflict:
        return PatchFate(patch, Fate.CONFLICTING, change.paths, conflict.paths, merge)
    return verdict(chain.apply(merged), Fate.MERGED, merge)


def _is_shipped(path: str) -> bool:
    return path in layout.OPERATOR_FILES or layout.tree_path(path) is not None


def _locate(repo: Repository, pin: Pin) -> str | None:
    """Find a pin in upstream's history, or in one that was made of wheels."""
    if repo.succeeds("cat-file", "-e", pin.commit):
        return pin.commit
    trailer = f"--grep=^Upstream-commit: {pin.commit}$"
    return repo.text("log", "--tags", "--no-walk", "--format=%H", trailer).partition("\n")[0]
