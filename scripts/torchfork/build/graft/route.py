"""`build`: upstream's official wheel, with the stack grafted onto it."""

import logging
import re
from pathlib import Path

from packaging.tags import Tag
from packaging.version import Version

from torchfork.build import manifest
from torchfork.build.graft import operators
from torchfork.build.graft.extension import build_extension
from torchfork.build.graft.manylinux import platform_tag
from torchfork.stack.rebase import Rebased
from torchfork.stack.tree import UPSTREAM
from torchfork.target.target import Target
from torchfork.target.toolchain import Toolchain
from torchfork.upstream import layout
from torchfork.upstream.base import UnpackedBase
from torchfork.upstream.layout import Role
from torchfork.util import files, wheel
from torchfork.util.errors import GraftError

log = logging.getLogger(__name__)


def graft(target: Target, rebased: Rebased, toolchain: Toolchain) -> Path:
    """Build the tree as it stands into a wheel in `dist/`, and return that wheel."""
    statuses = rebased.tree.repo.changes(UPSTREAM, rebased.snapshot)
    roles = {path: layout.role(path, is_new=status == "A") for path, status in statuses.items()}
    _refuse_what_needs_source(target, rebased, roles)

    unpacked = target.base.unpack(target.project.cache)
    sources = [path for path, role in roles.items() if role is Role.COMPILED]
    has_operators = Role.GENERATED in roles.values()
    generated = operators.generate(target, rebased, unpacked) if has_operators else None
    extension = build_extension(target, toolchain, unpacked, sources, generated)

    version = manifest.fork_version(target, manifest.stack_hash(rebased, toolchain))
    tag = _tag(target, unpacked, extension.path)
    dist_info = f"torch-{version}.dist-info"
    changes = {
        layout.wheel_path(path): (
            None if statuses[path] == "D" else (rebased.tree.path / path).read_bytes()
        )
        for path, role in roles.items()
        if role in (Role.PACKAGED, Role.GENERATED)
    }
    changes |= _renamed(unpacked, dist_info, version, tag)
    changes[layout.EXTENSION + target.python.extension_suffix] = extension.path.read_bytes()
    changes[layout.MANIFEST] = manifest.render_manifest(target, rebased, toolchain, extension)

    path = target.project.dist / f"torch-{version}-{tag}.whl"
    with files.locked(target.project.work / "dist"):
        is_new = wheel.derive(
            path,
            base=target.base.wheel,
            base_record=unpacked.record,
            new_dist_info=dist_info,
            changes=changes,
        )
        _remove_superseded(path, target, version)
    log.info("%s %s", "Built" if is_new else "Up to date:", path)
    return path


def _refuse_what_needs_source(target: Target, rebased: Rebased, roles: dict[str, Role]) -> None:
    culprits = dict.fromkeys(roles, "the overlay") | dict.fromkeys(rebased.edits, "the tree")
    refused = []
    for outcome in rebased.outcomes:
        culprits |= dict.fromkeys(outcome.paths, outcome.patch.name)
        refused += [
            f"{outcome.patch.name} changes {path}"
            for path in sorted(outcome.missing)
            if layout.is_native(path) or not outcome.patch.build_wiring
        ]
    refused += [f"{culprits[p]} changes {p}" for p in roles if roles[p] is Role.SOURCE_ONLY]
    if refused:
        raise GraftError(
            "a graft cannot carry this stack; only a build of upstream's whole source can:\n"
            + "".join(f"  {line}\n" for line in refused)
            + f"Run `{target.source_command}`.\n"
            + "Or move the change into overlay/ as a .cpp file, or, if the patch only lists files "
            "for upstream's build system, mark it `build_wiring: true` in patches/series.yaml."
        )


def _tag(target: Target, base: UnpackedBase, module: Path) -> Tag:
    python, bundled = target.python, base.folder / "torch/lib"
    platform = platform_tag(module, target.base.tags, bundled, python.machine)
    return Tag(python.tag, python.abi, platform)


def _renamed(base: UnpackedBase, dist_info: str, version: Version, tag: Tag) -> dict[str, bytes]:
    """Return the files of the base that state its version or tag, stating ours instead."""

    def edited(path: Path, lines: str, replacement: str) -> bytes:
        return re.sub(lines.encode(), replacement.encode(), path.read_bytes(), count=1, flags=re.M)

    return {
        f"{dist_info}/METADATA": edited(
            base.dist_info / "METADATA", r"^Version: \S+", f"Version: {version}"
        ),
        f"{dist_info}/WHEEL": edited(base.dist_info / "WHEEL", r"(^Tag: .*\n?)+", f"Tag: {tag}\n"),
        layout.VERSION_FILE: edited(
            base.folder / layout.VERSION_FILE, r"^__version__ = .*", f"__version__ = '{version}'"
        ),
    }


def _remove_superseded(built: Path, target: Target, version: Version) -> None:
    """Of this base's wheels, keep only `built` and the same stack's for other interpreters."""
    prefix = f"torch-{manifest.version_prefix(target.base.version)}"
    for partial in built.parent.glob(f".{prefix}*.partial"):  # left by a killed build
        partial.unlink()
    for path in built.parent.glob(f"{prefix}*.whl"):
        is_sibling = f"-{version}-" in path.name and f"-{target.python.abi}-" not in path.name
        if path != built and not is_sibling:
            path.unlink()
