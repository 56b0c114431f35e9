"""`patches/pins.yaml`: the upstream commits that the fork is built on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from torchfork.util import yamlfile
from torchfork.util.errors import ConfigError


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str


@dataclass(frozen=True)
class DebianPackage:
    suite: str
    version: str
    sha256: str  # of the .dsc file, which holds the checksums of the others


@dataclass(frozen=True)
class Pin:
    name: str
    commit: str
    release: Version  # without a variant: 2.13.0 for 2.13.0+cpu
    wheel: Version | None  # of upstream's official wheel of that commit, if there is one
    torchvision: Version | None  # the release that imports beside that wheel, if any does
    archive: Archive | None
    debian: DebianPackage | None
    build_requirements: tuple[str, ...]  # for a source build, beside upstream's own

    @property
    def cxx_standard(self) -> str:
        """What a compiler must support to build it."""
        return "c++20" if self.release >= Version("2.13.dev0") else "c++17"


@dataclass(frozen=True)
class Pins:
    path: Path
    default: Pin
    by_name: Mapping[str, Pin]
    git: str | None  # upstream's repository

    def named(self, name: str) -> Pin:
        """Return the pin called `name`, whose leading "v" may be left out."""
        pin = self.by_name.get(name) or self.by_name.get(f"v{name}")
        if pin is None:
            hint = yamlfile.suggest(name, self.by_name)
            raise ConfigError(f"{self.path} has no pin '{name}'. {hint}")
        return pin

    def matching(self, commit: str, version: Version) -> Pin | None:
        """Return the pin of `commit`; of several, the one for the variant of `version`."""
        pins = [pin for pin in self.by_name.values() if pin.commit == commit]
        return max(pins, key=lambda p: (p.wheel == version, p.wheel == p.release), default=None)


def load_pins(path: Path) -> Pins:
    document = yamlfile.load(path, version=1, keys=["default", "pins"], optional=["git"])
    pins = {name: _parse_pin(name, value) for name, value in document["pins"].entries().items()}
    default = document["default"].text()
    if default not in pins:
        hint = yamlfile.suggest(default, pins)
        raise document["default"].error(f"the default, '{default}', is not a pin. {hint}")
    return Pins(path, pins[default], pins, document["git"].text() if "git" in document else None)


def _parse_pin(name: str, value: yamlfile.Value) -> Pin:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.+_-]*", name):
        raise value.error(f"the name '{name}' may hold only letters, digits and . + _ -")
    fields = value.record(
        ["commit"], ["wheel", "version", "torchvision", "archive", "debian", "build_requirements"]
    )
    versions = {
        key: fields[key].parsed(Version, "a version such as 2.14.1")
        for key in ("wheel", "version", "torchvision")
        if key in fields
    }
    if "wheel" in versions and "version" in versions:
        raise value.error(f"{value.name} has both 'wheel' and 'version'; keep one")
    version = versions.get("wheel") or versions.get("version")
    if version is None:
        raise value.error(f"{value.name} lacks the key 'wheel', or 'version' if it has no wheel")
    requirements = fields["build_requirements"].items() if "build_requirements" in fields else []
    return Pin(
        name=name,
        commit=fields["commit"]
        .matching("[0-9a-fA-F]{40}", "a full commit of 40 hex digits")
        .lower(),
        release=Version(version.public),
        wheel=versions.get("wheel"),
        torchvision=versions.get("torchvision"),
        archive=_parse_archive(fields["archive"]) if "archive" in fields else None,
        debian=_parse_debian(fields["debian"]) if "debian" in fields else None,
        build_requirements=tuple(
            str(item.parsed(Requirement, "a requirement such as cmake<4")) for item in requirements
        ),
    )


def _parse_archive(value: yamlfile.Value) -> Archive:
    fields = value.record(["url", "sha256"])
    return Archive(fields["url"].text(), _parse_sha256(fields["sha256"]))


def _parse_debian(value: yamlfile.Value) -> DebianPackage:
    fields = value.record(["suite", "version", "sha256"])
    return DebianPackage(
        suite=fields["suite"].matching("[a-z-]+", "a suite such as trixie"),
        version=fields["version"].matching(r"[0-9][\w.+~:-]*", "a version such as 2.6.0+dfsg-7"),
        sha256=_parse_sha256(fields["sha256"]),
    )


def _parse_sha256(value: yamlfile.Value) -> str:
    return value.matching("[0-9a-fA-F]{64}", "a checksum of 64 hex digits").lower()
