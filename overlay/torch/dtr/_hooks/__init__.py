"""Where the fork meets upstream's own code."""

from __future__ import annotations

import configparser
import functools
from pathlib import Path

import torch
from torch.dtr import _C
from torch.dtr._hooks import compiled as compiled  # a patch uses it without an import
from torch.dtr._hooks import guards

_FOLDER = Path(__file__).parent


def install() -> None:
    """Tell the runtime of upstream's operators, and replace what `replaced.ini` lists."""
    operators = _read(_FOLDER.parent / "operators.ini")
    lists = {title: names.split() for title, names in operators["lists"].items()}
    _C.describe_operators(operators["dispatch"]["key"], lists)
    for treatment, names in _read(_FOLDER / "replaced.ini").items():
        for name in names:
            _replace(name, treatment)


def _replace(name: str, treatment: str) -> None:
    *path, attribute = name.removesuffix("?").split(".")
    owner = functools.reduce(getattr, path, torch)
    if name.endswith("?") and not hasattr(owner, attribute):
        return
    if wrap := getattr(guards, treatment, None):
        setattr(owner, attribute, wrap(getattr(owner, attribute)))
    else:
        _C.guard(getattr(owner, attribute), treatment)


def _read(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string(path.read_text("utf-8-sig"), path.name)
    return parser
