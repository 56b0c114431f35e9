"""What a built wheel says about itself: its version, and `torch.dtr.build_info()`."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZipFile

from packaging.version import Version

from torchfork.stack.results import Rebased
from torchfork.target.target import Target
from torchfork.upstream import layout
from torchfork.util import wheel


def version_prefix(base: Version) -> str:
    """Return how the version of every build on `base` begins."""
    return f"{base}.dtr." if base.local else f"{base}+dtr."


def fork_version(target: Target, base: Version, stack: str) -> Version:
    return Version(f"{version_prefix(base)}{target.project.series.revision}.h{stack}")


def short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def relabelled(stock: Path, version: Version, **facts: str) -> dict[str, bytes]:
    """Return the files of a wheel that state its version, stating ours, and other `facts`."""
    with ZipFile(stock) as archive:
        metadata, module = wheel.read_info(archive, "METADATA"), archive.read(layout.VERSION_FILE)
    for name, value in {"__version__": version, **facts}.items():
        module = re.sub(rf"(?m)^{name} = .*".encode(), f"{name} = '{value}'".encode(), module)
    metadata = re.sub(rb"(?m)^Version: \S+", f"Version: {version}".encode(), metadata, count=1)
    return {f"torch-{version}.dist-info/METADATA": metadata, layout.VERSION_FILE: module}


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
