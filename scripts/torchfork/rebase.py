"""`rebase`: the pin's tree, with the patches as commits and the overlay on top."""

import hashlib
import logging
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from torchfork import process
from torchfork.commits import Chain, Change, DoesNotApply
from torchfork.errors import ConfigError, ConflictError
from torchfork.repository import Repository
from torchfork.series import Patch
from torchfork.target import Target
from torchfork.tree import STACK, UPSTREAM, Tree

log = logging.getLogger(__name__)

# The options with which `git format-patch` gives the same bytes for everyone.
FORMAT_PATCH_OPTIONS = (
    "--zero-commit",
    "--full-index",
    "--binary",
    "--no-signature",
    "--no-stat",
    "--keep-subject",
    "--diff-algorithm=myers",
    "--src-prefix=a/",
    "--dst-prefix=b/",
)


class Status(Enum):
    APPLIED = "applied"
    ABSORBED = "absorbed"  # upstream has the change already
    UNCHECKED = "unchecked"  # it edits a file that the wheel lacks


@dataclass(frozen=True)
class Outcome:
    patch: Patch
    sha256: str
    status: Status
    paths: frozenset[str]
    missing: frozenset[str]  # the files that make it unchecked


@dataclass(frozen=True)
class Rebased:
    """A tree as a rebase left it."""

    tree: Tree
    outcomes: tuple[Outcome, ...]
    overlay: str  # git's name for the content of overlay/
    snapshot: str  # and for that of the tree's working files
    edits: tuple[str, ...]  # the files in which those differ from the stack


def rebase(target: Target) -> Rebased:
    """Bring the target's tree up to date with `patches/` and `overlay/`, which are only read."""
    tree = Tree.open(target)
    repo = tree.repo
    log.info("Stack on %s (%s), in %s", target.pin.name, target.pin.commit[:10], tree.path)

    outcomes = []
    with Chain.starting_at(repo, repo.resolve(UPSTREAM)) as chain:
        for patch in target.project.series.patches_for(target.pin):
            try:
                outcomes.append(_apply(patch, repo, chain, is_whole=target.has_whole_tree))
            except DoesNotApply as paths:
                raise _stop_at(patch, str(paths), target, tree, chain.tip) from None
        for change in target.project.series.absorbed:
            log.info("  %-9s  %s (%s)", Status.ABSORBED.value, change.name, change.upstream)
        overlay = _add_overlay(target.project.overlay, repo, chain)
        tree.move_to(chain.tip)

    snapshot = tree.snapshot()
    edits = tuple(repo.changes(STACK, snapshot))
    if edits:
        log.info("  %-9s  %s (in the tree only)", "edited", ", ".join(edits))
    return Rebased(tree, tuple(outcomes), overlay, snapshot, edits)


def _apply(patch: Patch, repo: Repository, chain: Chain, *, is_whole: bool) -> Outcome:
    change = Change.from_patch(repo, patch)
    missing = frozenset() if is_whole else change.needs - chain.files()
    if missing:
        chain.apply(change, only=change.needs - missing)
        status = Status.UNCHECKED
    else:
        status = Status.APPLIED if chain.apply(change) else Status.ABSORBED
    note = f" (the wheel lacks {', '.join(sorted(missing))})" if missing else ""
    log.info("  %-9s  %s%s", status.value, patch.name, note)
    return Outcome(patch, hashlib.sha256(change.diff).hexdigest(), status, change.paths, missing)


def _add_overlay(folder: Path, repo: Repository, chain: Chain) -> str:
    if not folder.is_dir():
        raise ConfigError(f"{folder} is missing. Restore it from git.")
    with repo.scratch_index() as index:
        index.with_env({"GIT_WORK_TREE": str(folder)}).run("add", "--all")
        paths = index.fields("ls-files", "-z")
        overlay = index.text("write-tree")
    if copies := chain.files().intersection(paths):
        raise ConfigError(
            f"{folder / min(copies)} would replace a file of upstream's. "
            "The overlay holds new files only: make that change a patch."
        )
    chain.add_tree(overlay, "Add the overlay")
    log.info("  %-9s  overlay (%d files)", "added", len(paths))
    return overlay


def _stop_at(patch: Patch, paths: str, target: Target, tree: Tree, before: str) -> ConflictError:
    """Make the tree ready for redoing `patch`, and return the error that says how."""
    cause = f"{patch.name} does not apply to {target.pin.name}: conflict in {paths}."
    again = process.quote("nox", "-s", "rebase", "--", *target.options)
    if tree.has_edits():
        return ConflictError(
            f"{cause}\nThe tree holds edits of yours, so it was left as it is. Mend the patch, "
            "or set the edits aside to redo it in the tree:\n"
            f"  {tree.command('stash', '--include-untracked')}\n"
            f"  {tree.command('switch', '--detach', 'stack')}\n"
            f"  {again}"
        )
    tree.move_to(before)
    export = tree.command("format-patch", "-1", *FORMAT_PATCH_OPTIONS, f"--output={patch.path}")
    return ConflictError(
        f"{cause}\nThe tree now holds the patches before it. To redo it there:\n"
        f"  {tree.command('am', '--keep-cr', '--reject', patch.path)}\n"
        "  (make the changes in the .rej files by hand)\n"
        f"  {tree.command('add', '--all')}\n"
        f"  {tree.command('am', '--continue')}\n"
        f"  {export}\n"
        f"  {again}\n"
        "If other pins need the present version, give each version its own file and `versions:`."
    )
