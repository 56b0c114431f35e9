"""A release archive of upstream's, which unlike GitHub's automatic ones holds the submodules."""

import re
import shutil
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from torchfork.config.pins import Archive, check_sha256
from torchfork.util import process
from torchfork.util.errors import SourceError
from torchfork.util.logger import log


def fetch(archive: Archive, mirror: str | None, folder: Path) -> None:
    """Unpack the archive into `folder`. `mirror` is the path or the address of a copy."""
    location = mirror or archive.url
    with tempfile.TemporaryDirectory(prefix=".archive-", dir=folder.parent) as scratch:
        file = _download(location, Path(scratch)) if "://" in location else Path(location)
        check_sha256(file, archive.sha256)
        process.run(["tar", "-xf", file, "-C", folder, "--strip-components=1", "--no-same-owner"])

    modules = folder / ".gitmodules"
    paths = (
        re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", modules.read_text()) if modules.exists() else []
    )
    if paths and not any(any((folder / path).glob("*")) for path in paths):
        raise SourceError(
            f"{file.name} lacks the submodules, such as {paths[0]}. Pin the archive that upstream "
            "attaches to the release, not the one that GitHub makes, or use --source git."
        )


def _download(url: str, folder: Path) -> Path:
    file = folder / (Path(url.partition("?")[0]).name or "archive")
    log.info("Downloading %s", file.name)
    try:
        with urllib.request.urlopen(url, timeout=60) as response, file.open("wb") as stream:
            shutil.copyfileobj(response, stream)
    except (OSError, ValueError, HTTPException) as error:
        raise SourceError(f"cannot download {file.name}: {error}. Try a --mirror.") from None
    return file
