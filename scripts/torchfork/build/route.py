"""What the rest of the tool knows of a way to build a wheel."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Protocol

from torchfork.stack.results import Rebased
from torchfork.target.target import Target
from torchfork.util import wheel


class Route(Protocol):
    """A target, and how its patched tree becomes a wheel: a `Graft`, or a `SourceBuild`."""

    title: ClassVar[str]
    has_bundle: ClassVar[bool]

    @property
    def target(self) -> Target: ...

    def prepare(self) -> None:
        """Get ccache, and raise with all that the machine lacks. Comes before any download."""

    def checks(self) -> dict[str, Callable[[], str]]:
        """Return the checks of `doctor`, by subject. Each says what it found, or raises."""

    def build(self, rebased: Rebased) -> Path:
        """Build the tree as it stands into `dist/`. A `BuildError` is the fault of the tree."""

    def baseline(self) -> tuple[Path, wheel.Record]:
        """Return the same wheel without the stack, and the digests of its files."""

    def foundation(self, built: Path) -> list[str]:
        """Name what decides which other packages pip installs with the wheel `built`."""

    def companions(self) -> list[str]:
        """Return the requirements of upstream's binary packages that work with the wheel."""

    def discard(self) -> None:
        """Delete what was downloaded or built of upstream for this pin."""
