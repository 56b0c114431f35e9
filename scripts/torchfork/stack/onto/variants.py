"""Remembering a merge as a second version of the patch, which `versions:` gives to its releases.

That is an ordinary patch and two entries of series.yaml. So it is reviewed and shared like any
other, and applies in a fresh clone without the files that the merge started from.
"""

import re
from dataclasses import replace
from itertools import count

from packaging.specifiers import Specifier, SpecifierSet

from torchfork.config.pins import Pin
from torchfork.config.project import SERIES, Project
from torchfork.config.series import Patch
from torchfork.stack.applying import Patcher
from torchfork.stack.commits import Change
from torchfork.stack.draft import Draft, File
from torchfork.stack.merge import Merge
from torchfork.stack.other_pins import OtherPins
from torchfork.stack.patchfile import PatchFile, read_commits, without_settings
from torchfork.stack.results import PatchStatus
from torchfork.target.target import Target
from torchfork.util import files
from torchfork.util.errors import ConflictError
from torchfork.util.logger import log
from torchfork.util.repository import Repository
from torchfork.util.yamledit import Editor, Quoted

_OPPOSITE = {">=": "<", "<=": ">", "==": "!="}


def obstacle(target: Target, patch: Patch) -> str | None:
    """Say why a version of `patch` for this target cannot be recorded, if it cannot."""
    if patch.is_on_top != target.project.series.is_on_top:
        return "It belongs to the stack below yours. Resolve it in a checkout of that stack."
    for pin in target.project.pins_of(patch):
        if pin.release == target.pin.release and pin.commit != target.pin.commit:
            return (
                f"That and the pin {pin.name} are both release {pin.release}, so `versions:` "
                "cannot give each its own patch. Move to a later release."
            )
    return None


def record(target: Target, repo: Repository, patch: Patch, merge: Merge, resolved: str) -> Target:
    """Make the tree `resolved` what `patch` gives on this release. Return the target reloaded."""
    project, release = target.project, target.pin.release
    patch_file = _render(repo, patch, merge, resolved)
    side = _side(target, patch, merge)
    new, old = (Specifier(f"{operator}{release}") for operator in (side, _OPPOSITE[side]))
    is_own = any(
        bound.operator in _OPPOSITE and bound.version == str(release) for bound in patch.versions
    )
    is_replaced = is_own and bool(patch_file.sections)  # it is this release's version already
    name = patch.name if is_replaced else _free_name(project, patch, str(release))

    with files.locked_folder(project.stack):
        if patch not in project.refreshed().series.patches:
            raise ConflictError(f"{project.series.path} has changed meanwhile. Run this again.")
        draft = Draft(project.stack)
        if patch_file.sections:
            draft.put(f"patches/{name}", File(bytes(patch_file)))
        if not is_replaced:
            added = name if patch_file.sections else None
            draft.put(SERIES, File(_split_entry(project.series.editor(), patch, old, new, added)))
        with draft.staged() as staging:
            draft.commit(staging)
    if patch_file.sections:
        log.info("Wrote %s, for PyTorch %s. Commit %s.", name, new, project.series.path.parent)
    else:
        log.info("Nothing is left of %s, so series.yaml now has it for %s.", patch.name, old)
    return replace(target, project=project.refreshed())


def _split_entry(
    series: Editor, patch: Patch, old: Specifier, new: Specifier, name: str | None
) -> bytes:
    """Narrow the entry of `patch` to `old`, and list the file `name` before it for `new`."""
    names = [entry["file"].strip() for entry in series.data["patches"]]
    place = names.index(patch.name)
    series.set(["patches", place], "versions", _narrowed(patch.versions, old), after="file")
    if name:
        entry: dict[str, object] = {"file": name, "versions": _narrowed(patch.versions, new)}
        entry |= {"build_wiring": True} if patch.build_wiring else {}
        entry |= {"why": patch.why, "drop_when": patch.drop_when}
        series.arrange("patches", [*range(place), entry, *range(place, len(names))])
    return bytes(series)


def _render(repo: Repository, patch: Patch, merge: Merge, resolved: str) -> PatchFile:
    """Return the new version of the patch."""
    change = Change.from_patch(repo, patch)
    with repo.scratch_index() as index:
        index.run("read-tree", resolved)
        commit = index.commit_index(change.message, parent=merge.onto, author=change.author)
    with without_settings(repo) as plain:
        (exported,) = read_commits(plain, merge.onto, commit)
    # What the patch does to files that this tree lacks was not merged, and stays as it is.
    merged = repo.changes(merge.before, merge.after)
    unchecked = [s for s in PatchFile.parse(repo, change.diff).sections if s.new not in merged]
    return replace(exported.patch, sections=(*exported.patch.sections, *unchecked))


def _side(target: Target, patch: Patch, merge: Merge) -> str:
    """Return how the new version's releases compare with this one, so that no pin is harmed."""
    project, release = target.project, target.pin.release
    start = project.pins.by_name.get(merge.from_pin or "", project.pins.default)
    is_upward = start.release <= release
    others = OtherPins(target, is_thorough=True)

    def conflicts(pin: Pin) -> bool:
        there = others.open(pin)
        if there is None:
            return False
        patches = project.series.patches_for(pin.release)
        patches = patches[: patches.index(patch) + 1]
        patcher = Patcher(project, there.repo, others, target.has_whole_tree)
        return patcher.try_on(there.commit, patches)[-1].status is PatchStatus.CONFLICTING

    beyond = {
        pin.commit: pin
        for pin in reversed(project.pins_of(patch))
        if (pin.release > release if is_upward else pin.release < release)
    }
    if all(map(conflicts, beyond.values())):
        return ">=" if is_upward else "<="
    return "=="


def _narrowed(versions: SpecifierSet, bound: Specifier) -> str:
    """Add `bound` to a range, in place of the looser ones that it makes needless."""
    looser = {"!=": "", "==": "<>!=~"}.get(bound.operator, bound.operator[0])
    kept = [specifier for specifier in versions if specifier.operator[0] not in looser]
    return Quoted(",".join(sorted(map(str, [*kept, bound]), reverse=True)))


def _free_name(project: Project, patch: Patch, release: str) -> str:
    stem = re.sub(r"(-\d+(\.\d+)+\w*(-\d+)?)?\.\w+$", "", patch.name)
    names = (f"{stem}-{release}{f'-{n}' if n > 1 else ''}.patch" for n in count(1))
    taken = {other.name for other in project.series.patches}
    return next(name for name in names if name not in taken)
