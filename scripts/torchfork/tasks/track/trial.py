"""`--build`: whether the stack compiles and passes on what upstream has now."""

import logging

from torchfork.stack.rebase import rebase
from torchfork.target.target import Target
from torchfork.tasks import pipeline as steps
from torchfork.tasks.track.report import Build
from torchfork.testing import environment, suites
from torchfork.util import files
from torchfork.util.errors import BaseError, ForkError, MachineError, SourceError

log = logging.getLogger(__name__)


def try_build(target: Target) -> Build:
    """Rebase, build and run the DTR suite. What went wrong is logged, and stays out of the report:
    it has this machine's paths, and differs from one night to the next.
    """
    step = "machine"
    try:
        builder = steps.prepare(target)
        with files.locked(target.folder):
            step = "rebase"
            rebased = rebase(target)
            step = "build"
            wheel = builder(rebased)
            step = "machine"
            python = environment.install(target, wheel)
        step = "test"
        suites.test_dtr(target.project, python, [])
    except (ForkError, OSError) as error:
        log.error("%s", error)
        is_no_verdict = isinstance(error, BaseError | MachineError | SourceError | OSError)
        return Build(target.pin.name, "machine" if is_no_verdict else step)
    return Build(target.pin.name, "passed")
