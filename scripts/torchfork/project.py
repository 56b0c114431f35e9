"""The checkout, and where everything generated from it goes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from torchfork.errors import ConfigError
from torchfork.pins import Pins, load_pins
from torchfork.series import Series, load_series


@dataclass(frozen=True)
class Project:
    root: Path
    work: Path  # trees, build folders and test environments, in one folder for each pin
    cache: Path  # downloads and their unpacked forms, which never change once made
    dist: Path  # built wheels
    offline: bool  # reach nothing but pip's index
    pins: Pins
    series: Series

    @classmethod
    def find(cls) -> Project:
        """Load the checkout that holds the current folder, or else the one that holds this code."""
        here = Path.cwd()
        for root in (here, *here.parents, Path(__file__).resolve().parents[2]):
            if (root / "patches/pins.yaml").exists():
                return cls.load(root)
        raise ConfigError(f"no patches/pins.yaml in {here} or above it. Run this in a checkout.")

    @classmethod
    def load(cls, root: Path) -> Project:
        work = _path_from("TORCHFORK_WORK", default=root / ".work")
        return cls(
            root=root,
            work=work,
            cache=_path_from("TORCHFORK_CACHE", default=work / "cache"),
            dist=root / "dist",
            offline=os.environ.get("TORCHFORK_OFFLINE", "").lower() not in ("", "0", "false", "no"),
            pins=load_pins(root / "patches/pins.yaml"),
            series=load_series(root / "patches/series.yaml"),
        )

    @property
    def overlay(self) -> Path:
        return self.root / "overlay"


def _path_from(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().resolve()
