"""A static package index (PEP 503, 658 and 714) in a folder that any web server can serve.

Note [The folder is the record]
~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
Each project's folder holds its wheels, and beside each a `.metadata` and a `.sha256` file. Every
file appears whole, and the pages are written last, from what is there. So no page links to what is
missing, and any run finishes the work of one that was killed. A `.sha256` file outlives its wheel,
so that the name of a deleted wheel is not given to other bytes.
"""

from __future__ import annotations

import hashlib
import html
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.message import Message
from email.parser import BytesHeaderParser
from pathlib import Path
from urllib.parse import quote, urlsplit
from zipfile import BadZipFile, ZipFile

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from torchfork.config.project import Project
from torchfork.upstream import layout
from torchfork.util import files, wheel
from torchfork.util.errors import ForkError
from torchfork.util.logger import log

_PAGE = "index.html"
_OUR_MARK = '<meta name="generator" content="torchfork">'


class PublishError(ForkError):
    """A wheel is not fit to publish, or would change what is published."""


@dataclass(frozen=True)
class Wheel:
    path: Path
    project: str
    version: Version
    metadata: bytes
    graft_pin: str | None  # the name of the pin, if this is a graft

    @classmethod
    def read(cls, path: Path) -> Wheel:
        try:
            project, version, _, _ = parse_wheel_filename(path.name)
            with ZipFile(path) as archive:
                metadata = wheel.read_info(archive, "METADATA")
                is_fork = layout.MANIFEST in archive.namelist()
                manifest = json.loads(archive.read(layout.MANIFEST)) if is_fork else {}
            headers = _headers(metadata)
            inside = canonicalize_name(headers.get("Name", "")), Version(headers.get("Version", ""))
        except (BadZipFile, KeyError, ValueError, zlib.error) as error:
            raise PublishError(
                f"{path} is not a whole wheel ({error}). Delete it, or build it again."
            ) from None
        if inside != (project, version):
            raise PublishError(
                f"{path} holds {inside[0]} {inside[1]}, so installers would refuse it. "
                "Give it back the name that it was built with."
            )
        if project == "torch" and not is_fork:
            raise PublishError(
                f"{path} is a stock torch, which installers could choose over the fork. "
                "Move it elsewhere."
            )
        pin = manifest["pin"]["name"] if manifest.get("route") == "graft" else None
        return cls(path, project, version, metadata, pin)


def publish(project: Project, paths: Sequence[Path], folder: Path) -> list[Wheel]:
    """Publish `paths`, or else the wheels in `dist/`. Return one for each version of torch."""
    with files.locked(project.work / "dist"):  # or a build could replace a wheel meanwhile
        paths = paths or sorted(project.dist.glob("*.whl"))
        if not paths:
            build = project.command("build", options=project.options)
            raise PublishError(f"{project.dist} holds no wheel. Run `{build}` first.")
        wheels = [Wheel.read(path.expanduser()) for path in paths]
        _add(wheels, folder)
    return list({new.version: new for new in wheels if new.project == "torch"}.values())


def requirements(project: Project, built: Wheel, url: str) -> str:
    """The version is given whole, since pip takes the highest that any index has."""
    # pip warns of each package that an index on a disk lacks.
    source = f"--find-links {url}torch/" if url.startswith("file:") else f"--extra-index-url {url}"
    lines = ["# requirements.txt", source]
    if url.startswith("http:"):
        lines.append(f"--trusted-host {urlsplit(url).netloc.rpartition('@')[2]}")
    lines.append(f"torch=={built.version}")
    pin = project.pins.by_name.get(built.graft_pin or "")
    if pin and pin.torchvision:
        lines.append(f"torchvision=={pin.torchvision}")
    return "\n".join([*lines, ""])


def _add(wheels: Sequence[Wheel], folder: Path) -> None:
    """Add `wheels` to the index in `folder`. If one of them cannot be added, none is."""
    with files.locked(folder / "index"):
        for page in (folder / _PAGE, *(folder / new.project / _PAGE for new in wheels)):
            if page.exists() and _OUR_MARK.encode() not in page.read_bytes():
                raise PublishError(f"{page} is not ours. Give the index a folder of its own.")
        places: dict[Path, Wheel] = {}
        for new in wheels:
            place = folder / new.project / new.path.name
            _refuse_other_bytes(new.path, places[place].path if place in places else place)
            places[place] = new

        for partial in folder.glob("*/.*.whl.partial"):  # left by a killed run
            partial.unlink()
        for place, new in places.items():
            if place.exists():
                log.info("Already published: %s", place.name)
                continue
            _warn_unless_upgrade(new, place.parent)
            files.copy(new.path, place)
            log.info("Published %s", place)
        _write_pages(folder, {new.project for new in wheels})


def _refuse_other_bytes(new: Path, place: Path) -> None:
    checksum = _beside(place, "sha256")
    if not place.exists() and not checksum.exists():
        return
    if files.sha256(new) != (files.sha256(place) if place.exists() else _read_checksum(checksum)):
        raise PublishError(
            f"{new} differs from {place}, which has the same name, and a published file never "
            "changes. Another compiler, Python or torchfork gives other bytes: raise `revision` in "
            "patches/series.yaml, and build again."
        )


def _warn_unless_upgrade(new: Wheel, project: Path) -> None:
    """Stack hashes have no order, so only the revision makes a build newer than the last."""

    def unhashed(version: Version) -> str:
        return str(version).rpartition(".h")[0]

    published = {parse_wheel_filename(path.name)[1] for path in project.glob("*.whl")}
    rivals = {v for v in published - {new.version} if unhashed(v) == unhashed(new.version)}
    if new.project == "torch" and rivals:
        log.warning(
            "%s is published with the same revision, so only an exact requirement is sure to get "
            "%s. To make a build an upgrade, raise `revision` in patches/series.yaml.",
            max(rivals),
            new.version,
        )


def _write_pages(folder: Path, touched: set[str]) -> None:
    """See Note [The folder is the record]."""
    listed = [page for page in folder.glob(f"*/{_PAGE}") if _OUR_MARK.encode() in page.read_bytes()]
    projects = sorted(touched | {page.parent.name for page in listed})
    for project in projects:
        links = [_wheel_link(path) for path in sorted((folder / project).glob("*.whl"))]
        _write(folder / project / _PAGE, _page(f"Links for {project}", links))
    links = [_link(project, {"href": f"{quote(project)}/"}) for project in projects]
    _write(folder / _PAGE, _page("Simple index", links))


def _wheel_link(path: Path) -> str:
    """Return the link to a published wheel, first writing any file that is missing beside it."""
    metadata, checksum = Wheel.read(path).metadata, _beside(path, "sha256")
    _write(_beside(path, "metadata"), metadata)
    if not checksum.exists():
        _write(checksum, f"{files.sha256(path)}  {path.name}\n".encode())
    metadata_hash = f"sha256={hashlib.sha256(metadata).hexdigest()}"
    attributes = {
        "href": f"{quote(path.name)}#sha256={_read_checksum(checksum)}",
        "data-core-metadata": metadata_hash,
        "data-dist-info-metadata": metadata_hash,  # its name before PEP 714
    }
    if requires_python := _headers(metadata).get("Requires-Python"):
        attributes["data-requires-python"] = requires_python
    return _link(path.name, attributes)


def _link(text: str, attributes: Mapping[str, str]) -> str:
    written = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{html.escape(text)}</a><br>"


def _page(title: str, links: Sequence[str]) -> bytes:
    lines = [
        "<!DOCTYPE html>",
        '<html><head><meta charset="utf-8">',
        '<meta name="pypi:repository-version" content="1.0">',
        _OUR_MARK,
        f"<title>{html.escape(title)}</title></head><body>",
        *links,
        "</body></html>\n",
    ]
    return "\n".join(lines).encode()


def _write(path: Path, data: bytes) -> None:
    """Leave an unchanged file alone, so that caches and mirrors of the index stay valid."""
    if not path.exists() or path.read_bytes() != data:
        files.write(path, data)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def _headers(metadata: bytes) -> Message:
    return BytesHeaderParser().parsebytes(metadata)


def _read_checksum(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition(" ")[0]
