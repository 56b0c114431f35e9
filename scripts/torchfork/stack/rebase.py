"""`rebase`: the pin's tree, with the patches as commits and the overlay on top."""

from dataclasses import dataclass

from torchfork.config.project import Layer
from torchfork.stack.applying import Patcher
from torchfork.stack.commits import CommitChain
from torchfork.stack.other_pins import OtherPins
from torchfork.stack.patchfile import FORMAT_PATCH_OPTIONS
from torchfork.stack.results import PatchResult, PatchStatus, Rebased
from torchfork.stack.tree import STACK, UPSTREAM, Tree
from torchfork.target.target import Target
from torchfork.util.errors import ConfigError, ConflictError
from torchfork.util.logger import log
from torchfork.util.repository import Repository

# The subjects of the commits that close a layer, by which `export` finds them.
OVERLAY = "Add the overlay"
TOP_OVERLAY = "Add the overlay of the stack on top"


@dataclass(frozen=True)
class CommittedStack:
    tip: str
    patches: tuple[PatchResult, ...]
    overlay: str


class PatchConflict(ConflictError):
    def __init__(self, found: PatchResult, before: str) -> None:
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
    return Rebased(tree.repo, stack.patches, stack.overlay, snapshot, edits)


def commit_stack(target: Target, repo: Repository, *, is_onto: bool = False) -> CommittedStack:
    """Commit the stack on `upstream`, moving no branch. `export` checks its result with this.

    Every patch is reported before the first conflict is raised.
    """
    project = target.project.refreshed()
    patcher = Patcher(project, repo, OtherPins(target, is_thorough=is_onto), target.has_whole_tree)
    results, overlays, conflicts = [], [], []
    with CommitChain.starting_at(repo, repo.resolve(UPSTREAM)) as chain:
        for layer in project.layers(target.pin):
            for patch in layer.patches:
                found = patcher.place(chain, patch)
                _report(found, is_onto=is_onto)
                if found.status is PatchStatus.CONFLICTING:
                    conflicts.append(PatchConflict(found, chain.tip))
                else:
                    results.append(found)
            if layer.overlay.parent == project.root and not layer.overlay.is_dir():
                raise ConfigError(f"{layer.overlay} is missing. Restore it from git.")
            overlays += _add_overlay(layer, repo, chain)
    if conflicts:
        raise conflicts[0]
    for change in project.series.absorbed:
        log.info("  %-9s  %s (%s)", PatchStatus.ABSORBED.value, change.name, change.upstream)
    return CommittedStack(chain.tip, tuple(results), "+".join(overlays))


def _report(found: PatchResult, *, is_onto: bool) -> None:
    status, trouble = found.status, ", ".join(sorted(found.trouble))
    pin = found.merge and found.merge.from_pin
    notes = {
        PatchStatus.MERGED: f" (from {pin})" if pin else "",
        PatchStatus.CONFLICTING: f" (in {trouble})",
        PatchStatus.UNCHECKED: f" (the wheel lacks {trouble})",
    }
    word = status.value if is_onto or found.merge else status.in_brief
    log.info("  %-9s  %s%s", word, found.patch.name, notes.get(status, ""))


def _add_overlay(layer: Layer, repo: Repository, chain: CommitChain) -> list[str]:
    """Close the layer with a commit, even an empty one. Return the overlay's id, if it has one."""
    overlay = repo.store_folder(layer.overlay)
    paths = repo.list_files(overlay)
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
    again = target.command("rebase")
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
