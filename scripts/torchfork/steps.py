"""The main job, in the pieces that commands put together."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from torchfork import ccache, environment, files
from torchfork.bundle import write_bundle
from torchfork.graft import graft
from torchfork.interpreter import Interpreter
from torchfork.rebase import Rebased, rebase
from torchfork.source import preflight, route
from torchfork.source.target import SourceTarget
from torchfork.target import Target
from torchfork.toolchain import Toolchain


def prepare(target: Target, toolchain: Toolchain | None = None) -> Callable[[Rebased], Path]:
    """Check the machine, and return what turns a rebased tree into a wheel."""
    ccache.provide(target.project.cache)
    if isinstance(target, SourceTarget):
        preflight.check(target)
        return partial(route.build, target)
    return partial(graft, target, toolchain=toolchain or Toolchain.find(target.python))


def build(target: Target) -> Path:
    """Rebase, and return the wheel that the tree builds into."""
    builder = prepare(target)
    with files.locked(target.folder):
        return builder(rebase(target))


def bundle(target: Target) -> Path:
    builder = prepare(target)
    with files.locked(target.folder):
        return write_bundle(target, builder(rebase(target)))


def build_and_install(target: Target, toolchain: Toolchain | None = None) -> Interpreter:
    builder = prepare(target, toolchain)
    with files.locked(target.folder):
        return environment.install(target, builder(rebase(target)))
