"""The main job, in the pieces that commands put together."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from torchfork.build import ccache
from torchfork.build.bundle import write_bundle
from torchfork.build.graft.route import graft
from torchfork.build.source import preflight, route
from torchfork.stack.rebase import Rebased, rebase
from torchfork.target.source import SourceTarget
from torchfork.target.target import Target
from torchfork.target.toolchain import Toolchain
from torchfork.testing import environment
from torchfork.util import files
from torchfork.util.interpreter import Interpreter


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
