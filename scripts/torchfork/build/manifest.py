"""What a built wheel says about itself: its version, and `torch.dtr.build_info()`."""

import dataclasses
import hashlib
import json

from packaging.version import Version

from torchfork.build.graft.extension import Extension
from torchfork.stack.rebase import Rebased
from torchfork.target.target import Target
from torchfork.target.toolchain import Toolchain


def stack_hash(rebased: Rebased, toolchain: Toolchain) -> str:
    """Name the patches and the overlay, and anything done to them: tree edits, extra flags."""
    parts = [
        [outcome.sha256 for outcome in rebased.outcomes],
        rebased.overlay,
        rebased.snapshot if rebased.edits else None,
        toolchain.extra_compile_flags,
        toolchain.extra_link_flags,
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def version_prefix(base: Version) -> str:
    """Return how the version of every build on `base` begins."""
    return f"{base}.dtr." if base.local else f"{base}+dtr."


def fork_version(target: Target, stack: str) -> Version:
    prefix = version_prefix(target.base.version)
    return Version(f"{prefix}{target.project.series.revision}.h{stack}")


def describe_stack(target: Target, rebased: Rebased, stack: str) -> dict[str, object]:
    """Return the part of the manifest that is the same on both routes."""
    return {
        "stack": {
            "hash": stack,
            "revision": target.project.series.revision,
            "overlay": rebased.overlay,
            "tree_edits": rebased.edits,
        },
        "patches": [
            {"file": outcome.patch.name, "sha256": outcome.sha256, "status": outcome.status.value}
            for outcome in rebased.outcomes
        ],
        "absorbed": [dataclasses.asdict(change) for change in target.project.series.absorbed],
    }


def render_manifest(
    target: Target, rebased: Rebased, toolchain: Toolchain, extension: Extension
) -> bytes:
    """Return the manifest. It holds no time and no path, so that a build can be reproduced."""
    stack = stack_hash(rebased, toolchain)
    base = target.base
    manifest = {
        "format": 1,
        "version": str(fork_version(target, stack)),
        "route": "graft",
        "pin": {"name": target.pin.name, "commit": target.pin.commit},
        "base": {"version": str(base.version), "cuda": base.cuda and str(base.cuda)},
        **describe_stack(target, rebased, stack),
        "toolchain": {
            "compiler": toolchain.version,
            "python": target.python.version,
            "compile_flags": extension.compile_flags,
            "link_flags": extension.link_flags,
        },
    }
    return (json.dumps(manifest, indent=2) + "\n").encode()
