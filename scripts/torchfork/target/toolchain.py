"""The compiler and its companions on this machine."""

from __future__ import annotations

import logging
import os
import platform
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from torchfork.util import process
from torchfork.util.errors import MachineError
from torchfork.util.interpreter import Interpreter

log = logging.getLogger(__name__)

_BYTES_PER_JOB = 2 * 2**30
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


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    version: str
    extra_compile_flags: tuple[str, ...]
    extra_link_flags: tuple[str, ...]

    @classmethod
    def find(cls, python: Interpreter) -> Toolchain:
        """Return the toolchain, or raise with everything that this machine lacks for a build."""
        compiler = compiler_command()
        problems = []
        if platform.libc_ver()[0] != "glibc":
            problems.append("a graft needs Linux with glibc, as upstream's CUDA wheels do.")
        if not shutil.which(compiler[0]):
            problems.append(f"no C++ compiler: '{compiler[0]}' not found. {install_hint('c++')}")
        if not (python.include / "Python.h").exists():
            problems.append(f"no Python.h in {python.include}. {install_hint('Python.h')}")
        if problems:
            raise MachineError("\n".join(problems))

        return cls(
            compiler=compiler,
            version=process.capture([*compiler, "--version"]).partition("\n")[0],
            extra_compile_flags=_words("TORCHFORK_CXXFLAGS"),
            extra_link_flags=_words("TORCHFORK_LDFLAGS"),
        )


def compiler_command() -> tuple[str, ...]:
    return _words("CXX") or ("c++",)


def memory() -> int:
    """Return the bytes of memory that this machine has, or that this container may use."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CGROUP_MEMORY.read_text().strip() if _CGROUP_MEMORY.exists() else "max"
    return physical if limit == "max" else min(physical, int(limit))


def job_count(bytes_per_job: int = _BYTES_PER_JOB, *, activity: str = "Compiling") -> int:
    """Return how many jobs to run at once: the least of cores, memory and `MAX_JOBS`."""
    limits = {"cores": len(os.sched_getaffinity(0)), "memory": max(1, memory() // bytes_per_job)}
    if wanted := os.environ.get("MAX_JOBS"):
        if not wanted.isdecimal() or int(wanted) == 0:
            raise MachineError(f"MAX_JOBS must be a positive number, not {wanted!r}")
        limits["MAX_JOBS"] = int(wanted)
    reason = min(limits, key=limits.__getitem__)
    log.info("%s with %d jobs (limited by %s)", activity, limits[reason], reason)
    return limits[reason]


def _words(variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise MachineError(f"cannot read {variable}: {error}") from None
