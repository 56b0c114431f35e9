"""The fork as a folder in the user's cache, for PYTHONPATH.

Note [Copies and links]
~~~~~~~~~~~~~~~~~~~~~~~
The stock torch's Python is copied, so that its bytecode is written here and not in the installed
package, and so that no `__file__` resolves to there. The large folders without Python are linked,
each as a whole: the kernel then resolves the `$ORIGIN/../../nvidia` of a library in `torch/lib`
from where the library really is, and so finds the CUDA libraries beside the stock torch.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from torchbundle import BundleError
from torchbundle.bundle import Bundle

_LINKED = ("torch/bin", "torch/include", "torch/lib", "torch/share", "torch/test")
_ABANDONED_AFTER_SECONDS = 3600


@dataclass(frozen=True)
class Installation:
    folder: Path

    @property
    def suite(self) -> Path:
        return self.folder / "suite"

    def environment(self, *more_paths: Path) -> dict[str, str]:
        """Return the variables under which Python, and every Python it starts, imports the fork."""
        theirs = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = map(os.path.abspath, [str(self.folder / "graft"), *map(str, more_paths), *theirs])
        return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def install(bundle: Bundle, site: Path) -> Installation:
    """Return the bundle laid over the stock torch in `site`, unpacking it the first time."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()
    remedy = "Set XDG_CACHE_HOME to another folder."
    if os.pathsep in str(home):
        raise BundleError(f"PYTHONPATH cannot name {home}, for its '{os.pathsep}'. {remedy}")
    installed = (site / "torch/version.py").stat()
    stock = hashlib.sha256(os.fsencode(f"{site} {installed.st_mtime_ns}")).hexdigest()[:8]
    folder = home / "torchfork/bundles" / f"{bundle.id}-{stock}"
    if not folder.exists():
        try:
            _unpack(bundle, site, folder)
        except OSError as error:
            raise BundleError(f"cannot unpack into {folder.parent}: {error}. {remedy}") from None
    return Installation(folder)


def _unpack(bundle: Bundle, site: Path, folder: Path) -> None:
    """Make `folder` appear whole or never. It takes no lock: a cluster's home may have none."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in folder.parent.glob(".partial-*"):
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(abandoned)

    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        partial = Path(scratch, "bundle")
        with ZipFile(bundle.path) as archive:
            archive.extractall(partial)
        for package in bundle.packages:
            for name in _lacking(site, package, partial / "graft"):
                if name not in bundle.replaces:
                    _borrow(site, name, partial / "graft")
        try:
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # or else another process was quicker
                raise


def _lacking(site: Path, name: str, graft: Path) -> Iterator[str]:
    """Yield what to borrow at or below `name`: files, and the folders that can be linked whole."""
    source, is_taken = site / name, (graft / name).exists()
    if source.is_dir() and (is_taken or not _is_linked(name)):
        for child in source.iterdir():
            if child.name != "__pycache__":
                yield from _lacking(site, f"{name}/{child.name}", graft)
    elif source.exists() and not is_taken:
        yield name


def _borrow(site: Path, name: str, graft: Path) -> None:
    """See Note [Copies and links]."""
    (graft / name).parent.mkdir(parents=True, exist_ok=True)
    if _is_linked(name):
        (graft / name).symlink_to(site / name)
    else:
        shutil.copyfile(site / name, graft / name)


def _is_linked(name: str) -> bool:
    return "/".join(name.split("/")[:2]) in _LINKED
