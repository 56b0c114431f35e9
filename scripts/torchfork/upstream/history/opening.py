"""The choice between the two kinds of history."""

from torchfork.config.project import Project
from torchfork.upstream.history.git import GitHistory
from torchfork.upstream.history.model import History
from torchfork.upstream.history.releases import ReleaseHistory
from torchfork.util.errors import SourceError
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log


def open_history(
    project: Project, python: Interpreter, mirror: str | None = None, *, keep_wheels: bool = False
) -> History:
    """Return upstream's git where that is reachable, and else the release wheels.

    A `mirror` must be reachable. The wheel of a release that is no pin is deleted once its
    sources are committed, unless `keep_wheels` leaves it in the cache for a build.
    """

    if mirror:
        return GitHistory(project, mirror)
    if url := project.pins.git:
        try:
            return GitHistory(project, url)
        except SourceError as error:
            log.info("Using the release wheels, as %s", str(error).partition("\n")[0])
    return ReleaseHistory(project, python, keep_wheels=keep_wheels)
