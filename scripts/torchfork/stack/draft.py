"""Changes to a stack's files, collected in memory, tried on a copy, and only then made.

Note [A killed export]
~~~~~~~~~~~~~~~~~~~~~~
`patches/` changes in one step: the kernel exchanges it with the copy. Each file of the overlay is
replaced in one step too. The tree, which holds all the work, is moved last. So after a kill the
same command finds part of its result in place, and writes the rest.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_STAGING = ".torchfork-staging"
_PLAIN, _EXECUTABLE, _LINK = 0o100644, 0o100755, 0o120000
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class File:
    data: bytes
    mode: int = _PLAIN  # as git has it

    @classmethod
    def read(cls, path: Path) -> File | None:
        if path.is_symlink():
            return cls(os.fsencode(os.readlink(path)), _LINK)
        if not path.is_file():
            return None
        return cls(path.read_bytes(), _EXECUTABLE if path.stat().st_mode & stat.S_IXUSR else _PLAIN)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.mode == _LINK:
            path.symlink_to(os.fsdecode(self.data))
            return
        path.touch(0o777 if self.mode == _EXECUTABLE else 0o666)
        path.write_bytes(self.data)


@dataclass
class Draft:
    stack: Path
    changes: dict[str, File | None] = field(default_factory=dict)  # None removes the file

    def current(self, name: str) -> File | None:
        return File.read(self.stack / name)

    def put(self, name: str, file: File | None) -> None:
        if file != self.current(name):
            self.changes[name] = file

    def describe(self) -> list[str]:
        def verb(name: str) -> str:
            return "remove" if not self.changes[name] else "change" if self.current(name) else "add"

        return [f"  {verb(name):9}  {name}" for name in sorted(self.changes)]

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a copy of the stack with the changes made. Hold the stack's lock."""
        staging = self.stack / _STAGING  # beside the original, so that renaming works
        shutil.rmtree(staging, ignore_errors=True)
        File(b"*\n").write(staging / ".gitignore")
        try:
            for folder in ("patches", "overlay"):
                if (self.stack / folder).is_dir():
                    shutil.copytree(self.stack / folder, staging / folder, symlinks=True)
            (staging / "tests").symlink_to(self.stack / "tests")  # series.yaml names probes there
            for name in self.changes:
                _remove(staging, name)
            for name, file in self.changes.items():
                if file:
                    file.write(staging / name)
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def commit(self, staging: Path) -> None:
        """Make the changes, from what `staged` yielded. See Note [A killed export]."""
        patches = [name for name in self.changes if name.startswith("patches/")]
        self._move_in(staging, [name for name in self.changes if name not in patches])
        if patches and not (self.stack / "patches").exists():
            (staging / "patches").rename(self.stack / "patches")
        elif len(patches) == 1 or (patches and not _exchange(staging, self.stack, "patches")):
            self._move_in(staging, patches)

    def _move_in(self, staging: Path, names: list[str]) -> None:
        for name in sorted(names, key=lambda name: self.changes[name] is not None):
            if self.changes[name] is None:
                _remove(self.stack, name)
            else:
                (self.stack / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(self.stack / name)


def _remove(root: Path, name: str) -> None:
    """Remove a file, and the folders that this empties."""
    path = root / name
    if path.is_symlink() or path.is_file():
        path.unlink()
        for folder in list(Path(name).parents)[:-2]:
            if any((root / folder).iterdir()):
                break
            (root / folder).rmdir()


def _exchange(one: Path, other: Path, name: str) -> bool:
    """Swap two folders in one step. False if the file system, such as NFS, cannot."""
    first, second = (os.fsencode((parent / name).resolve()) for parent in (one, other))
    return not ctypes.CDLL(None).renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
