"""What a built wheel says about itself: its version, and `torch.dtr.build_info()`."""

import hashlib
import json
from collections.abc import Mapping

from packaging.version import Version

from torchfork.stack.results import Rebased
from torchfork.target.target import Target


def version_prefix(base: Version) -> str:
    """Return how the version of every build on `base` begins."""
    return f"{base}.dtr." if base.local else f"{base}+dtr."


def fork_version(target: Target, base: Version, stack: str) -> Version:
    return Version(f"{version_prefix(base)}{target.project.series.revision}.h{stack}")


def short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def render(
    target: Target,
    rebased: Rebased,
    version: Version,
    route: str,
    inputs: Mapping[str, object],
    toolchain: Mapping[str, object],
) -> bytes:
    """Return the manifest. It holds no time and no path, so that a build can be reproduced."""
    manifest = {
        "format": 1,
        "version": str(version),
        "route": route,
        "pin": {"name": target.pin.name, "commit": target.pin.commit},
        **inputs,
        "stack": {
            "hash": str(version).rpartition(".h")[2],
            "revision": target.project.series.revision,
            "overlay": rebased.overlay,
            "tree_edits": rebased.edits,
        },
        "patches": [
            {"file": result.patch.name, "sha256": result.sha256, "status": result.status.in_brief}
            for result in rebased.patches
        ],
        "absorbed": [change.model_dump() for change in target.project.series.absorbed],
        "toolchain": toolchain,
    }
    return (json.dumps(manifest, indent=2) + "\n").encode()
