"""The main job: rebase, build, and install the wheel where it is tested."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchfork.build.bundle import write_bundle
from torchfork.build.route import Route
from torchfork.stack.rebase import rebase
from torchfork.testing import environment
from torchfork.util import files
from torchfork.util.interpreter import Interpreter


def build(route: Route) -> Path:
    with _built(route) as built:
        return built


def bundle(route: Route) -> Path:
    with _built(route) as built:
        return write_bundle(route.target, built)


def build_and_install(route: Route) -> Interpreter:
    with _built(route) as built:
        return environment.install(route, built)


@contextmanager
def _built(route: Route) -> Iterator[Path]:
    """Yield the wheel that the rebased tree builds into, holding the target's lock."""
    route.prepare()
    with files.locked(route.target.folder):
        yield route.build(rebase(route.target))
