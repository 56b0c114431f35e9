"""What the two kinds of history have in common, and the choice between them."""

from __future__ import annotations

import argparse
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.util.errors import SourceError
from torchfork.util.interpreter import Interpreter
from torchfork.util.repository import Repository

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mirror", metavar="PLACE", help="the path or address of a copy of upstream's git"
    )


@dataclass(frozen=True)
class Revision:
    """A state of upstream. Asking for its `commit` or `pin` may download it."""

    label: str  # a pin or tag, or else a short commit
    key: str  # the commit or the wheel's version, which is known without a download
    load: Callable[[], tuple[str, Pin]] = field(compare=False, repr=False)

    @cached_property
    def _loaded(self) -> tuple[str, Pin]:
        return self.load()

    @property
    def commit(self) -> str:
        """The commit in `History.repo`."""
        return self._loaded[0]

    @property
    def pin(self) -> Pin:
        """That of pins.yaml, or one made up so that a `Target` can build this revision."""
        return self._loaded[1]

    @property
    def release(self) -> Version:
        """The release that this is, or leads up to."""
        return self.pin.release

    @property
    def upstream_commit(self) -> str:
        return self.pin.commit


class History(ABC):
    repo: Repository
    is_whole: bool  # has every file and commit, and not only what the release wheels hold

    @staticmethod
    def open(
        project: Project,
        python: Interpreter,
        mirror: str | None = None,
        *,
        keep_wheels: bool = False,
    ) -> History:
        """Return upstream's git where that is reachable, and else the release wheels.

        A `mirror` must be reachable. The wheel of a release that is no pin is deleted once its
        sources are committed, unless `keep_wheels` leaves it in the cache for a build.
        """
        from torchfork.upstream.history.git import GitHistory
        from torchfork.upstream.history.releases import ReleaseHistory

        if mirror:
            return GitHistory(project, mirror)
        if url := project.pins.git:
            try:
                return GitHistory(project, url)
            except SourceError as error:
                log.info("Using the release wheels, as %s", str(error).partition("\n")[0])
        return ReleaseHistory(project, python, keep_wheels=keep_wheels)

    @abstractmethod
    def resolve(self, name: str) -> Revision:
        """Return the revision that a pin, tag, version or commit names."""

    @abstractmethod
    def newest(self) -> Revision: ...

    @abstractmethod
    def between(self, old: Revision, new: Revision) -> list[Revision]:
        """Return the first parents of `new` that `old` lacks, oldest first, ending in `new`."""


def made_up_pin(name: str, commit: str, release: Version, wheel: Version | None) -> Pin:
    return Pin(
        name=name,
        commit=commit,
        release=release,
        wheel=wheel,
        torchvision=None,
        archive=None,
        debian=None,
        build_requirements=(),
    )


def find_pin(project: Project, name: str) -> Pin | None:
    return project.pins.by_name.get(name) or project.pins.by_name.get(f"v{name}")


def is_local(place: str) -> bool:
    return Path(place).expanduser().exists()
