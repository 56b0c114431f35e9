"""ccache in a source build: its settings, and how well it did."""

import os
import re
from collections import Counter
from pathlib import Path

# What CMake compiles to probe the compiler. It picks new names each time, so these never hit.
_PROBE = re.compile(r"CMakeFiles/|/Modules/")


def environment(cache: Path, size_gib: int, statistics: Path) -> dict[str, str]:
    """Return the variables that send every compiler through ccache. The user's own settings win."""
    defaults = {
        # A cache of its own, or any other build would trim it to ccache's default size.
        "CCACHE_DIR": str(cache / "ccache"),
        "CCACHE_MAXSIZE": f"{size_gib}Gi",
        # Not its time stamp, which differs between the machines that share a remote storage.
        "CCACHE_COMPILERCHECK": "content",
        # Learn a file's headers from its compile, so that a miss is not preprocessed twice.
        "CCACHE_DEPEND": "1",
    }
    return {
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX", "CUDA")},
        **{name: os.environ.get(name) or value for name, value in defaults.items()},
        "CCACHE_STATSLOG": str(statistics),  # of this build alone; the counters mix in everybody's
    }


def summary(statistics: Path) -> str:
    counts: Counter[str] = Counter()
    calls = statistics.read_text(errors="replace").split("# ")[1:] if statistics.exists() else []
    for source, *counters in map(str.splitlines, calls):
        if not _PROBE.search(source):
            counts.update(set(counters) | {"call"})
    if not counts:
        return "ccache: nothing was compiled"
    hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
    misses = counts["cache_miss"]
    text = f"ccache: {hits} hits ({hits / counts['call']:.1%}), {misses} misses"
    if others := counts["call"] - hits - misses:
        text += f", {others} failed or not cacheable"
    if remote := counts["remote_storage_hit"]:
        text += f"; {remote} of the hits came from the remote storage"
    return text
