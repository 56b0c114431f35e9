"""`rebase`: the pin's tree, with the patches as commits and the overlay on top."""

import hashlib
import logging
from dataclasses import dataclass
from enum import Enum

from torchfork.commits import Chain, Change, DoesNotApply
from torchfork.errors import ConfigError, ConflictError
from torchfork.project import Layer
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

# The subjects of the commits that close a layer, by which `export` finds them.
OVERLAY = "Add the overlay"
TOP_OVERLAY = "Add the overlay of the stack on top"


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


@dataclass(frozen=True)
class Committed:
    tip: str
    outcomes: tuple[Outcome, ...]
    overlay: str


class PatchConflict(ConflictError):
    def __init__(self, patch: Patch, paths: str, before: str) -> None:
        super().__init__(f"{patch.name} does not apply: conflict in {paths}.")
        self.patch, self.paths, self.before = patch, paths, before


def rebase(target: Target) -> Rebased:
    """Bring the target's tree up to date with `patches/` and `overlay/`, which are only read."""
    tree = Tree.open(target)
    repo = tree.repo
    log.info("Stack on %s (%s), in %s", target.pin.name, target.pin.commit[:10], tree.path)

    try:
        stack = commit_stack(target, repo)
    except PatchConflict as conflict:
        raise _stop_at(conflict.patch, conflict.paths, target, tree, conflict.before) from None
    tree.move_to(stack.tip)

    snapshot = tree.snapshot()
    edits = tuple(repo.changes(STACK, snapshot))
    if edits:
        log.info("  %-9s  %s (in the tree only)", "edited", ", ".join(edits))
    return Rebased(tree, stack.outcomes, stack.overlay, snapshot, edits)


def commit_stack(target: Target, repo: Repository) -> Committed:
    """Commit the stack on `upstream`, moving no branch. `export` checks its result with this."""
    outcomes, overlays = [], []
    with Chain.starting_at(repo, repo.resolve(UPSTREAM)) as chain:
        for layer in target.project.layers(target.pin):
            for patch in layer.patches:
                try:
                    outcomes.append(_apply(patch, repo, chain, is_whole=target.has_whole_tree))
                except DoesNotApply as paths:
                    raise PatchConflict(patch, str(paths), chain.tip) from None
            if layer.overlay.parent == target.project.root and not layer.overlay.is_dir():
                raise ConfigError(f"{layer.overlay} is missing. Restore it from git.")
            overlays += _add_overlay(layer, repo, chain)
    for change in target.project.series.absorbed:
        log.info("  %-9s  %s (%s)", Status.ABSORBED.value, change.name, change.upstream)
    return Committed(chain.tip, tuple(outcomes), "+".join(overlays))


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


def _add_overlay(layer: Layer, repo: Repository, chain: Chain) -> list[str]:
    """Close the layer with a commit, even an empty one. Return the overlay's id, if it has one."""
    with repo.scratch_index() as index:
        if layer.overlay.is_dir():
            index.with_env({"GIT_WORK_TREE": str(layer.overlay)}).run("add", "--all")
        paths = index.fields("ls-files", "-z")
        overlay = index.text("write-tree")
    if copies := chain.files().intersection(paths):
        owner = "upstream's or of the stack below" if layer.is_on_top else "upstream's"
        raise ConfigError(
            f"{layer.overlay / min(copies)} would replace a file of {owner}. "
            "The overlay holds new files only: make that change a patch."
        )
    chain.add_tree(overlay, TOP_OVERLAY if layer.is_on_top else OVERLAY)
    if paths:
        log.info("  %-9s  overlay (%d files)", "added", len(paths))
    return [overlay] if paths else []


def _stop_at(patch: Patch, paths: str, target: Target, tree: Tree, before: str) -> ConflictError:
    """Make the tree ready for redoing `patch`, and return the error that says how."""
    cause = f"{patch.name} does not apply to {target.pin.name}: conflict in {paths}."
    again = target.project.command("rebase", options=target.options)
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
