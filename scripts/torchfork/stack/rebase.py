"""`rebase`: the pin's tree, with the patches as commits and the overlay on top."""

import hashlib
import logging
from dataclasses import dataclass
from enum import Enum

from torchfork.config.project import Layer
from torchfork.config.series import Patch
from torchfork.stack.applying import Fate, PatchFate, place
from torchfork.stack.commits import Chain
from torchfork.stack.merge import Merge
from torchfork.stack.other_pins import OtherPins
from torchfork.stack.tree import STACK, UPSTREAM, Tree
from torchfork.target.target import Target
from torchfork.util.errors import ConfigError, ConflictError
from torchfork.util.repository import Repository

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
    merge: Merge | None = None  # if it took one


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
    def __init__(self, found: PatchFate, before: str) -> None:
        self.patch, self.merge, self.before = found.patch, found.merge, before
        self.paths = ", ".join(sorted(found.trouble))
        super().__init__(f"{self.patch.name} does not apply: conflict in {self.paths}.")


def rebase(target: Target) -> Rebased:
    """Bring the target's tree up to date with `patches/` and `overlay/`, which are only read."""
    tree = Tree.open(target)
    try:
        return move_stack(target, tree)
    except PatchConflict as conflict:
        raise stop_at(conflict, target, tree) from None


def move_stack(target: Target, tree: Tree, *, is_onto: bool = False) -> Rebased:
    """Like `rebase`, but a `PatchConflict` is the caller's, and leaves the tree as it was."""
    log.info("Stack on %s (%s), in %s", target.pin.name, target.pin.commit[:10], tree.path)
    stack = commit_stack(target, tree.repo, is_onto=is_onto)
    tree.move_to(stack.tip)

    snapshot = tree.snapshot()
    edits = tuple(tree.repo.changes(STACK, snapshot))
    if edits:
        log.info("  %-9s  %s (in the tree only)", "edited", ", ".join(edits))
    return Rebased(tree, stack.outcomes, stack.overlay, snapshot, edits)


def commit_stack(target: Target, repo: Repository, *, is_onto: bool = False) -> Committed:
    """Commit the stack on `upstream`, moving no branch. `export` checks its result with this.

    Every patch is reported before the first conflict is raised.
    """
    project, homes = target.project.refreshed(), OtherPins(target, is_thorough=is_onto)
    outcomes, overlays, conflicts = [], [], []
    with Chain.starting_at(repo, repo.resolve(UPSTREAM)) as chain:
        for layer in project.layers(target.pin):
            for patch in layer.patches:
                found = place(project, repo, chain, patch, homes, is_whole=target.has_whole_tree)
                _report(found, is_onto=is_onto)
                if found.fate is Fate.CONFLICTING:
                    conflicts.append(PatchConflict(found, chain.tip))
                else:
                    outcomes.append(_outcome(found))
            if layer.overlay.parent == project.root and not layer.overlay.is_dir():
                raise ConfigError(f"{layer.overlay} is missing. Restore it from git.")
            overlays += _add_overlay(layer, repo, chain)
    if conflicts:
        raise conflicts[0]
    for change in project.series.absorbed:
        log.info("  %-9s  %s (%s)", Status.ABSORBED.value, change.name, change.upstream)
    return Committed(chain.tip, tuple(outcomes), "+".join(overlays))


def _report(found: PatchFate, *, is_onto: bool) -> None:
    trouble = ", ".join(sorted(found.trouble))
    notes = {
        Fate.MERGED: f" (from {found.merge.home})" if found.merge and found.merge.home else "",
        Fate.CONFLICTING: f" (in {trouble})",
        Fate.UNCHECKED: f" (the wheel lacks {trouble})",
    }
    word = Status.APPLIED if found.fate is Fate.CLEAN and not is_onto else found.fate
    log.info("  %-9s  %s%s", word.value, found.patch.name, notes.get(found.fate, ""))


def _outcome(found: PatchFate) -> Outcome:
    status = Status.APPLIED if found.fate in (Fate.CLEAN, Fate.MERGED) else Status(found.fate.value)
    sha256 = hashlib.sha256(found.patch.read()).hexdigest()
    return Outcome(found.patch, sha256, status, found.paths, found.trouble, found.merge)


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


def stop_at(
    conflict: PatchConflict, target: Target, tree: Tree, *, is_onto: bool = False
) -> ConflictError:
    """Return the error that says how to redo the patch, with the tree made ready for that."""
    patch = conflict.patch
    cause = f"{patch.name} does not apply to {target.pin.name}: conflict in {conflict.paths}."
    options = ["--onto" if word == "--pin" else word for word in target.options]
    onto = target.project.command("rebase", options=options)
    if conflict.merge:
        return ConflictError(f"{cause}\nTo resolve it in the tree, run\n  {onto}")
    if not is_onto:
        cause += f"\nIf another pin takes the patch as it is, `{onto}` merges it from there."
    again = target.project.command("rebase", options=target.options)
    if tree.has_edits():
        return ConflictError(
            f"{cause}\nThe tree holds edits of yours, so it was left as it is. Mend the patch, "
            "or set the edits aside to redo it in the tree:\n"
            f"  {tree.command('stash', '--include-untracked')}\n"
            f"  {tree.command('switch', '--detach', 'stack')}\n"
            f"  {again}"
        )
    tree.move_to(conflict.before)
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
