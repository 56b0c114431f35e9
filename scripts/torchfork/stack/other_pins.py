"""The trees of other pins, which a merge starts from. See Note [Where a patch comes from]."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torchfork.config.pins import Pin
from torchfork.config.series import Patch
from torchfork.stack.merge import PinTree, pins_to_merge_from
from torchfork.stack.tree import UPSTREAM, Tree
from torchfork.target.target import Target
from torchfork.util.errors import ForkError
from torchfork.util.logger import log


@dataclass(frozen=True)
class OtherPins:
    target: Target
    # Or else only the likeliest pin is downloaded: a mistyped patch must not fetch them all.
    is_thorough: bool = False
    _opened: dict[Pin, PinTree | None] = field(default_factory=dict)

    def __call__(self, patch: Patch) -> Iterator[PinTree]:
        pins = pins_to_merge_from(self.target.project, patch, self.target.pin.release)
        for rank, pin in enumerate(p for p in pins if p.commit != self.target.pin.commit):
            is_wanted = self.is_thorough or rank == 0 or self.target.at(pin).tree_folder.exists()
            if is_wanted and (tree := self.open(pin)):
                yield tree

    def open(self, pin: Pin) -> PinTree | None:
        """Return upstream's files at `pin`, or None if they cannot be had."""
        if pin not in self._opened:
            other = self.target.at(pin)
            if not other.tree_folder.exists():
                log.info("Getting %s, to compare it with %s", pin.name, self.target.pin.name)
            try:
                repo = Tree.imported(other).repo
                self._opened[pin] = PinTree(pin, repo, repo.resolve(UPSTREAM))
            except ForkError as error:
                log.warning("going on without %s: %s", pin.name, str(error).splitlines()[-1])
                self._opened[pin] = None
        return self._opened[pin]
