"""The file that this program runs from, and what it says of itself."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile


@dataclass(frozen=True)
class Build:
    """A build of torch, as its version.py describes it."""

    version: str
    commit: str
    cuda: str | None

    def is_same(self, other: Build) -> bool:
        """Whether the two differ at most in the label after the `+`, which an index chooses."""
        release, others = (build.version.partition("+")[0] for build in (self, other))
        return (release, self.commit, self.cuda) == (others, other.commit, other.cuda)

    def __str__(self) -> str:
        cuda = f"CUDA {self.cuda}" if self.cuda else "no CUDA"
        return f"torch {self.version} (commit {self.commit[:10]}, {cuda})"


@dataclass(frozen=True)
class Bundle:
    path: Path
    id: str  # a digest of the graft, the suite and this program
    version: str  # the fork's torch.__version__
    base: Build
    packages: list[str]  # the folders that the base has in site-packages
    replaces: dict[
        str, str
    ]  # the base's files that the graft changes or deletes, hashed as in RECORD

    @classmethod
    def read(cls, path: Path) -> Bundle:
        with ZipFile(path) as archive:
            facts = json.loads(archive.read("bundle.json"))
        base = Build(**facts["base"])
        return cls(path, facts["id"], facts["version"], base, facts["packages"], facts["replaces"])
