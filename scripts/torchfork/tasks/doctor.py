"""`doctor`: what this machine lacks for a target. It downloads and builds nothing."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchfork.build.route import Route
from torchfork.target.target import Target
from torchfork.util import files, machine, process
from torchfork.util.errors import ForkError, MachineError
from torchfork.util.machine import install_hint


@dataclass(frozen=True)
class Result:
    subject: str
    is_fine: bool
    text: str  # what was found, or the problem and its remedy


def examine(route: Route) -> Iterator[Result]:
    target = route.target
    checks: dict[str, Callable[[], str]] = {
        "git": lambda: process.capture(["git", "--version"]).strip(),
        "Python": lambda: _python(target),
        "folders": lambda: _folders(target),
        "jobs": lambda: f"{machine.job_count()} at once",
    }
    for subject, check in (checks | route.checks()).items():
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
    folders = map(files.nearest, (project.work, project.cache, project.dist))
    if closed := {str(f) for f in folders if not (f.is_dir() and os.access(f, os.W_OK | os.X_OK))}:
        raise MachineError(
            f"cannot write in {', '.join(sorted(closed))}. TORCHFORK_WORK and TORCHFORK_CACHE "
            "name other folders for the work and the downloads."
        )
    return f"the work is in {project.work}"
