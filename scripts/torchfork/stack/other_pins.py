"""The trees of other pins, which a merge starts from. See Note [Where a patch comes from]."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from torchfork.config.pins import Pin
from torchfork.config.series import Patch
from torchfork.stack.merge import Home, likely_homes
from torchfork.stack.tree import UPSTREAM, Tree
from torchfork.target.source import SourceTarget
from torchfork.target.target import Target
from torchfork.upstream.origin import Origin
from torchfork.util.errors import ForkError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OtherPins:
    target: Target
    # Or else only the likeliest home is downloaded: a mistyped patch must not fetch them all.
    is_thorough: bool = False
    _opened: dict[Pin, Home | None] = field(default_factory=dict)

    def __call__(self, patch: Patch) -> Iterator[Home]:
        pins = likely_homes(self.target.project, patch, self.target.pin.release)
        for rank, pin in enumerate(p for p in pins if p.commit != self.target.pin.commit):
            is_wanted = self.is_thorough or rank == 0 or self.at(pin).tree_folder.exists()
            if is_wanted and (home := self.open(pin)):
                yield home

    def at(self, pin: Pin) -> Target:
        """Return the target with the same route for another pin."""
        target = replace(self.target, pin=pin, local_base=None)
        if isinstance(target, SourceTarget):
            # Only a git mirror serves more than one pin.
            choice = ("git", target.origin.mirror) if target.origin.kind == "git" else (None, None)
            return replace(target, origin=Origin.select(target.project, pin, *choice))
        return target

    def open(self, pin: Pin) -> Home | None:
        """Return upstream's files at `pin`, or None if they cannot be had."""
        if pin not in self._opened:
            other = self.at(pin)
            if not other.tree_folder.exists():
                log.info("Getting %s, to compare it with %s", pin.name, self.target.pin.name)
            try:
                repo = Tree.imported(other).repo
                self._opened[pin] = Home(pin, repo, repo.resolve(UPSTREAM))
            except ForkError as error:
                log.warning("going on without %s: %s", pin.name, str(error).splitlines()[-1])
                self._opened[pin] = None
        return self._opened[pin]
