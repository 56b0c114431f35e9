"""What one run works on: a pin of the project, for one interpreter."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.target.installed import installed_base
from torchfork.upstream.base import Base, download_base
from torchfork.util.errors import BaseError
from torchfork.util.interpreter import Interpreter


@dataclass(frozen=True)
class Target:
    project: Project
    pin: Pin
    python: Interpreter
    local_base: Base | None = None

    @classmethod
    def select(
        cls,
        project: Project,
        *,
        pin: str | None = None,
        base: str | None = None,
        python: str | None = None,
    ) -> Target:
        """Resolve the options of the same names. Downloads nothing."""
        interpreter = Interpreter.probe(python or sys.executable)
        chosen = project.pins.named(pin) if pin else project.pins.default
        if base is None:
            return cls(project, chosen, interpreter)
        local = _local_base(base, interpreter, project.cache)
        if not pin:
            chosen = project.pins.matching(local.commit, local.version) or chosen
        local.check(chosen, interpreter)
        return cls(project, chosen, interpreter, local)

    def with_base(self, base: str | None) -> Target:
        """Resolve `--base` for a pin that is still to be chosen, and checked against it."""
        local = _local_base(base, self.python, self.project.cache) if base else None
        return replace(self, local_base=local)

    @cached_property
    def base(self) -> Base:
        """The stock torch, downloaded on first use."""
        return self.local_base or download_base(self.pin, self.python, self.project.cache)

    @property
    def options(self) -> list[str]:
        """What selects this target's tree on the command line."""
        return [*self.project.options, *self._place]

    @property
    def lasting_name(self) -> str:
        """What `--onto` takes to select this pin, even if it was made up for a branch."""
        is_named = self.pin.wheel or self.pin.name in self.project.pins.by_name
        return self.pin.name if is_named else self.pin.commit

    @property
    def _place(self) -> list[str]:
        is_listed = self.pin.name in self.project.pins.by_name
        return ["--pin" if is_listed else "--onto", self.lasting_name]

    @property
    def source_command(self) -> str:
        """What builds this pin from source, for whatever a graft must refuse."""
        options = ["--route", "source", *self.project.options, *self._place]
        return self.project.command("rebase", "build", options=options)

    @property
    def has_whole_tree(self) -> bool:
        return False

    @property
    def provenance(self) -> str:
        """The trailers of the tree's first commit, which say what it was made from."""
        return f"Upstream-commit: {self.pin.commit}"

    def write_upstream(self, folder: Path) -> None:
        """Fill `folder` with the files that the tree starts from."""
        self.base.extract_sources(folder)

    @property
    def folder(self) -> Path:
        """Holds the folders below. Whoever writes to them holds `files.locked(folder)`."""
        return self.project.work / "pins" / self.pin.name

    @property
    def tree_folder(self) -> Path:
        return self.folder / "tree"

    @property
    def build_folder(self) -> Path:
        return self.folder / f"build-{self.python.abi}"

    @property
    def environment_folder(self) -> Path:
        return self.folder / f"env-{self.python.abi}"


def _local_base(option: str, python: Interpreter, cache: Path) -> Base:
    if option == "installed":
        if python.torch is None:
            raise BaseError(f"{python.executable} has no torch. Name one that has with --python.")
        return installed_base(python.torch, cache)
    path = Path(option).expanduser().resolve()
    return installed_base(path, cache) if path.is_dir() else Base.read(path)
