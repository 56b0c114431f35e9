"""What `--onto` selects: a pin, or a tag or commit of upstream's history."""

from __future__ import annotations

import argparse
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from torchfork.cli import options as arguments
from torchfork.target.source import SourceTarget
from torchfork.target.target import Target
from torchfork.upstream.history import History
from torchfork.upstream.history.model import find_pin, is_local
from torchfork.upstream.origin import Origin
from torchfork.util.errors import ConfigError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class GitTarget(Target):
    """A commit of upstream without its submodules: enough to rebase on, but not to build."""

    history: History

    @property
    def has_whole_tree(self) -> bool:
        return True

    def write_upstream(self, folder: Path) -> None:
        log.info("Importing the source of %s", self.pin.name)
        commit = self.pin.commit
        if find_pin(self.project, self.pin.name):
            commit = self.history.resolve(self.pin.name).commit  # which fetches it
        with self.history.repo.scratch_index() as index:
            index.with_env({"GIT_WORK_TREE": str(folder)}).run("read-tree", "--reset", "-u", commit)

    @property
    def folder(self) -> Path:
        return super().folder / "git"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)
    parser.add_argument(
        "--onto", metavar="PIN|TAG|COMMIT", help="like --pin, for any state of upstream"
    )


def select(options: argparse.Namespace, *, is_for_build: bool) -> Target:
    """Resolve the options of `add_arguments`. Only what is no pin may take a download."""
    if options.onto is None:
        return arguments.select_target(options)
    project = arguments.select_project(options)
    pin = find_pin(project, options.onto)
    if options.pin and project.pins.named(options.pin) != pin:
        raise ConfigError("--pin and --onto both say where the stack goes. Give one of them.")
    if pin:
        return arguments.select_target(_changed(options, pin=pin.name))

    # With --route source, a --base stays in, to be refused.
    base = options.base if options.route == "source" else None
    target = arguments.select_target(_changed(options, source=None, base=base)).with_base(
        options.base
    )
    history = History.open(project, target.python, options.mirror, keep_wheels=True)
    pin = history.resolve(options.onto).pin
    if isinstance(target, SourceTarget):
        origin = Origin.select(project, pin, options.source, options.mirror)
        return replace(target, pin=pin, origin=origin)
    if target.local_base:
        target.local_base.check(pin, target.python)
    elif history.is_whole and not is_for_build and (options.mirror or not pin.wheel):
        return GitTarget(project, pin, target.python, history=history)
    return replace(target, pin=pin)


def remember(options: argparse.Namespace, target: Target) -> dict[str, str | None]:
    """Return the options that select `target` again: in any folder, and if a branch has moved."""
    python = options.python and str(target.python.executable)
    kept = {key: getattr(options, key) for key in ("route", "profile", "source")}
    places = {key: absolute(getattr(options, key)) for key in ("base", "mirror")}
    return {"onto": target.lasting_name, "python": python} | kept | places


def recall(options: argparse.Namespace, kept: dict[str, str | None]) -> argparse.Namespace:
    plain = {"pin": None, "route": "graft", "profile": None, "source": None, "mirror": None}
    return _changed(options, **plain | kept)


def absolute(place: str | None) -> str | None:
    return str(Path(place).expanduser().resolve()) if place and is_local(place) else place


def _changed(options: argparse.Namespace, **changes: str | None) -> argparse.Namespace:
    return argparse.Namespace(**vars(options) | changes)
