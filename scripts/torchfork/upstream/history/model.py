"""What the two kinds of history have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from torchfork.config.pins import Pin
from torchfork.util.repository import Repository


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


class History(ABC):
    repo: Repository
    is_whole: bool  # has every file and commit, and not only what the release wheels hold
    url: str | None = None  # of the git repository that it is a copy of

    @abstractmethod
    def resolve(self, name: str) -> Revision:
        """Return the revision that a pin, tag, version or commit names."""

    @abstractmethod
    def newest(self) -> Revision: ...

    @abstractmethod
    def between(self, old: Revision, new: Revision) -> list[Revision]:
        """Return the first parents of `new` that `old` lacks, oldest first, ending in `new`."""
