"""`patches/series.yaml`: the patches, in order, and why each exists."""

import codecs
import hashlib
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from torchfork.config.pins import Pin
from torchfork.util import yamlfile
from torchfork.util.errors import ConfigError


@dataclass(frozen=True)
class Patch:
    name: str  # relative to the folder of series.yaml
    path: Path
    why: str
    drop_when: str
    versions: SpecifierSet
    build_wiring: bool
    is_on_top: bool = False  # it belongs to a stack on top of ours

    def read(self) -> bytes:
        """Return the patch as git wrote it, whatever an editor did to the line ends since."""
        data = self.path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()
        # git ends its own lines in LF, even in a patch to a CRLF file.
        if data.partition(b"\n")[0].endswith(b"\r"):
            data = data.replace(b"\r\n", b"\n")
        return data if data.endswith(b"\n") else data + b"\n"

    def digest(self) -> str:
        """A short name for the content, by which `export` sees that the file has changed."""
        return hashlib.sha256(self.read()).hexdigest()[:12]


@dataclass(frozen=True)
class Absorbed:
    """A change that the fork needs and upstream has taken in, so that it is no patch any more."""

    name: str
    upstream: str  # the pull request or commit
    probe: str  # a test of the DTR suite, as pytest names it, that fails if the change is undone


@dataclass(frozen=True)
class Series:
    path: Path
    revision: int
    patches: tuple[Patch, ...]
    absorbed: tuple[Absorbed, ...]
    is_on_top: bool = False
    source: bytes | None = None  # the file as it was read, if there was one

    def is_stale(self) -> bool:
        return self.source != (self.path.read_bytes() if self.path.exists() else None)

    def patches_for(self, pin: Pin) -> list[Patch]:
        return [p for p in self.patches if p.versions.contains(pin.release, prereleases=True)]


def empty_series(*, on_top: bool = True) -> str:
    """Return the text of a new stack's series."""
    return f"format: 1\nrevision: 1\non_top: {str(on_top).lower()}\npatches: []\n"


def stacked(ours: Series, top: Series) -> Series:
    """Return the series of `top` on `ours`. Its revision rises when either one's does."""
    if twice := {p.name for p in ours.patches} & {p.name for p in top.patches}:
        raise ConfigError(
            f"{top.path}: the stack below has a {min(twice)} too. Rename yours, "
            "or say `on_top: false` if this stack is to take the place of that one."
        )
    patches, absorbed = ours.patches + top.patches, ours.absorbed + top.absorbed
    return Series(top.path, ours.revision + top.revision, patches, absorbed, True, top.source)


def load_series(path: Path) -> Series:
    """Read the series, and check that it lists each patch file beside it exactly once."""
    document = yamlfile.load(
        path, version=1, keys=["revision", "patches"], optional=["absorbed", "on_top"]
    )
    revision = int(document["revision"].matching("[0-9]+", "a whole number"))
    folder = path.parent
    has_pins = (folder / "pins.yaml").exists()
    is_on_top = document["on_top"].flag() if "on_top" in document else not has_pins
    on_disk = sorted(
        file.relative_to(folder).as_posix()
        for file in folder.rglob("*")
        if file.suffix.lower() in (".patch", ".diff")
    )

    patches: dict[str, Patch] = {}
    for entry in document["patches"].items():
        patch = _parse_patch(entry, folder, is_on_top)
        if patch.name in patches:
            raise entry.error(f"{patch.name} is listed twice")
        if patch.name not in on_disk:
            hint = yamlfile.suggest(patch.name, on_disk) if on_disk else ""
            raise entry.error(f"{patch.name} is listed, but {folder} has no such patch. {hint}")
        patches[patch.name] = patch

    if unlisted := [name for name in on_disk if name not in patches]:
        raise ConfigError(
            f"{path}: {', '.join(unlisted)} is not listed. Add an entry for it, or delete the file."
        )
    entries = document["absorbed"].items() if "absorbed" in document else []
    absorbed = tuple(_parse_absorbed(entry, folder.parent) for entry in entries)
    return Series(path, revision, tuple(patches.values()), absorbed, is_on_top, path.read_bytes())


def _parse_absorbed(entry: yamlfile.Value, root: Path) -> Absorbed:
    fields = entry.record(["name", "upstream", "probe"])
    probe = fields["probe"].matching(r"tests/dtr/\S+\.py::\w+", "like tests/dtr/FILE.py::TEST")
    file, _, test = probe.partition("::")
    if not (root / file).is_file() or f"def {test}(".encode() not in (root / file).read_bytes():
        raise fields["probe"].error(f"there is no test {test} in {root / file}")
    return Absorbed(fields["name"].text(), fields["upstream"].text(), probe)


def _parse_patch(entry: yamlfile.Value, folder: Path, is_on_top: bool) -> Patch:
    fields = entry.record(["file", "why", "drop_when"], ["versions", "build_wiring"])
    versions = SpecifierSet()
    if "versions" in fields:
        versions = fields["versions"].parsed(SpecifierSet, 'a range such as ">=2.11,<2.14"')
    return Patch(
        name=fields["file"].text(),
        path=folder / fields["file"].text(),
        why=fields["why"].text(),
        drop_when=fields["drop_when"].text(),
        versions=versions,
        build_wiring="build_wiring" in fields and fields["build_wiring"].flag(),
        is_on_top=is_on_top,
    )
