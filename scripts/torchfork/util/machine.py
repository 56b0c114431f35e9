"""What this machine has: its memory, its cores and its package manager."""

import os
import shutil
from pathlib import Path

from torchfork.util.errors import MachineError
from torchfork.util.logger import log

GIB = 2**30
_CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")
# The packages that provide each tool, for each package manager.
_PACKAGES = {
    "apt-get": {"c++": "g++", "Python.h": "python3-dev"},
    "dnf": {"c++": "gcc-c++", "Python.h": "python3-devel"},
    "zypper": {"c++": "gcc-c++", "Python.h": "python3-devel"},
}


def install_hint(tool: str) -> str:
    manager = next((name for name in _PACKAGES if shutil.which(name)), "apt-get")
    return f"Install it with: sudo {manager} install {_PACKAGES[manager].get(tool, tool)}"


def memory() -> int:
    """Return the bytes of memory that this machine has, or that this container may use."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CGROUP_MEMORY.read_text().strip() if _CGROUP_MEMORY.exists() else "max"
    return physical if limit == "max" else min(physical, int(limit))


def job_count(bytes_per_job: int = 2 * GIB, *, activity: str = "Compiling") -> int:
    """Return how many jobs to run at once: the least of cores, memory and `MAX_JOBS`."""
    limits = {"cores": len(os.sched_getaffinity(0)), "memory": max(1, memory() // bytes_per_job)}
    if wanted := os.environ.get("MAX_JOBS"):
        if not wanted.isdecimal() or int(wanted) == 0:
            raise MachineError(f"MAX_JOBS must be a positive number, not {wanted!r}")
        limits["MAX_JOBS"] = int(wanted)
    reason = min(limits, key=limits.__getitem__)
    log.info("%s with %d jobs (limited by %s)", activity, limits[reason], reason)
    return limits[reason]
