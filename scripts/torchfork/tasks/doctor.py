"""`doctor`: what this machine lacks for a target. It downloads and builds nothing."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchfork.build.source import preflight
from torchfork.config.profiles import GIB
from torchfork.target import toolchain
from torchfork.target.source import SourceTarget
from torchfork.target.target import Target
from torchfork.target.toolchain import Toolchain, install_hint
from torchfork.upstream import base
from torchfork.util import process
from torchfork.util.errors import CommandError, ForkError, MachineError

_GRAFT_GIB = 8  # a CUDA pin's wheels, unpacked files and test environment


@dataclass(frozen=True)
class Result:
    subject: str
    is_fine: bool
    text: str  # what was found, or the problem and its remedy


def examine(target: Target) -> Iterator[Result]:
    checks: dict[str, Callable[[], str]] = {
        "git": lambda: process.capture(["git", "--version"]).strip(),
        "Python": lambda: _python(target),
        "folders": lambda: _folders(target),
        "jobs": lambda: f"{toolchain.job_count()} at once",
    }
    if isinstance(target, SourceTarget):
        checks |= {"tools": lambda: _source_tools(target), "source": lambda: _source(target)}
    else:
        checks |= {
            "compiler": lambda: Toolchain.find(target.python).version,
            "standard": lambda: _standard(target),
            "binutils": _binutils,
            "disk": lambda: _disk(target),
            "wheel": lambda: _wheel(target),
        }
    for subject, check in checks.items():
        try:
            yield Result(subject, True, check())
        except ForkError as error:
            yield Result(subject, False, str(error))


def _python(target: Target) -> str:
    python = target.python
    remedy = f"The tests need a virtual environment. {install_hint('python3-venv')}"
    process.capture([python.executable, "-c", "import venv"], remedy=remedy)
    return f"{python.version}, {python.executable}"


def _folders(target: Target) -> str:
    project = target.project
    folders = map(_nearest, (project.work, project.cache, project.dist))
    if closed := {str(f) for f in folders if not (f.is_dir() and os.access(f, os.W_OK | os.X_OK))}:
        raise MachineError(
            f"cannot write in {', '.join(sorted(closed))}. TORCHFORK_WORK and TORCHFORK_CACHE "
            "name other folders for the work and the downloads."
        )
    return f"the work is in {project.work}"


def _standard(target: Target) -> str:
    compiler = toolchain.compiler_command()
    standard = target.pin.cxx_standard
    probe = [f"-std={standard}", "-fsyntax-only", "-include", "optional", "-xc++", os.devnull]
    try:
        process.capture([*compiler, *probe])
    except CommandError as error:
        raise MachineError(
            f"{target.pin.name} needs a compiler of {standard}. Name one with CXX.\n{error}"
        ) from None
    return standard


def _binutils() -> str:
    if missing := [tool for tool in ("nm", "c++filt", "objdump") if not shutil.which(tool)]:
        raise MachineError(f"no {' and no '.join(missing)}. {install_hint('binutils')}")
    return "nm, c++filt, objdump"


def _disk(target: Target) -> str:
    free = shutil.disk_usage(_nearest(target.project.work)).free / GIB
    if free < _GRAFT_GIB and not target.environment_folder.exists():
        raise MachineError(
            f"{free:.1f} GiB free, and testing a CUDA pin takes about {_GRAFT_GIB}. "
            "Make room, or set TORCHFORK_WORK."
        )
    return f"{free:.0f} GiB free"


def _wheel(target: Target) -> str:
    pin, python = target.pin, target.python
    if target.local_base or base.is_downloaded(pin, python, target.project.cache):
        return f"torch {target.base.version} is here"
    if pin.wheel is None:
        raise MachineError(f"upstream has no wheel of {pin.name}. Add --route source.")
    try:
        offered = python.offered("torch", is_patient=False)
    except CommandError:
        offered = []
    # As in the download, a version without a variant takes any but +cpu.
    if not any(v == pin.wheel or v.public == str(pin.wheel) and v.local != "cpu" for v in offered):
        raise MachineError(
            f"pip finds no torch {pin.wheel} for Python {python.version}. Check the network and "
            "pip's index, or use another --python, or name a local wheel with --base."
        )
    return f"pip's index has torch {pin.wheel}"


def _source_tools(target: SourceTarget) -> str:
    preflight.check(target)
    return f"all that the profile {target.profile.name} needs"


def _source(target: SourceTarget) -> str:
    origin = target.origin
    if origin.is_at_hand:
        return f"{origin.kind}, on this machine"
    if target.project.offline:
        raise MachineError(
            "it is not in the cache, and TORCHFORK_OFFLINE is set. Unset it, or name a local copy "
            "with --mirror."
        )
    return f"{origin.kind}, to be downloaded (not tried)"


def _nearest(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))
