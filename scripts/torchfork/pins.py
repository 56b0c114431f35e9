"""`patches/pins.yaml`: the upstream commits that the fork is built on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from torchfork import yamlfile
from torchfork.errors import ConfigError


@dataclass(frozen=True)
class Pin:
    name: str
    commit: str
    wheel: Version  # of upstream's official wheel of that commit
    torchvision: Version | None  # the release that imports beside that wheel, if any does

    @property
    def release(self) -> Version:
        """The version without its variant: 2.13.0 for 2.13.0+cpu."""
        return Version(self.wheel.public)


@dataclass(frozen=True)
class Pins:
    path: Path
    default: Pin
    by_name: Mapping[str, Pin]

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
        return max(pins, key=lambda p: (p.wheel == version, not p.wheel.local), default=None)


def load_pins(path: Path) -> Pins:
    document = yamlfile.load(path, version=1, keys=["default", "pins"])
    pins = {name: _parse_pin(name, value) for name, value in document["pins"].entries().items()}
    default = document["default"].text()
    if default not in pins:
        hint = yamlfile.suggest(default, pins)
        raise document["default"].error(f"the default, '{default}', is not a pin. {hint}")
    return Pins(path, pins[default], pins)


def _parse_pin(name: str, value: yamlfile.Value) -> Pin:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.+_-]*", name):
        raise value.error(f"the name '{name}' may hold only letters, digits and . + _ -")
    fields = value.record(["commit", "wheel"], ["torchvision"])
    versions = {
        key: fields[key].parsed(Version, "a version such as 2.14.1")
        for key in ("wheel", "torchvision")
        if key in fields
    }
    commit = fields["commit"].matching("[0-9a-fA-F]{40}", "a full commit of 40 hex digits")
    return Pin(name, commit.lower(), versions["wheel"], versions.get("torchvision"))
