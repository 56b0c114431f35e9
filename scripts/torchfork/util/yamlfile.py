"""Strict reading of our YAML files: every complaint names the file and the line.

Scalars stay text until asked for, so version 2.10 never turns into the number 2.1.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml

from torchfork.util.errors import ConfigError

T = TypeVar("T")


def suggest(word: str, choices: Collection[str]) -> str:
    """Return a sentence that helps whoever wrote `word` in place of one of `choices`."""
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    hint = f"Did you mean '{close[0]}'? " if close else ""
    return f"{hint}Known: {', '.join(choices)}."


@dataclass(frozen=True)
class Value:
    """A node of a YAML file, and the name that messages call it by."""

    path: Path
    name: str
    node: yaml.Node

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.path}:{self.node.start_mark.line + 1}: {cause}")

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode) or not self.node.value.strip():
            raise self.error(f"{self.name} must be text, and not empty")
        return str(self.node.value).strip()

    def parsed(self, parse: Callable[[str], T], expected: str) -> T:
        """Return `parse(text)`; a `ValueError` becomes a complaint that names `expected`."""
        try:
            return parse(self.text())
        except ValueError:
            raise self.error(f"{self.name} must be {expected}, not {self.text()!r}") from None

    def matching(self, pattern: str, expected: str) -> str:
        if not re.fullmatch(pattern, self.text()):
            raise self.error(f"{self.name} must be {expected}, not {self.text()!r}")
        return self.text()

    def count(self) -> int:
        return int(self.matching("[1-9][0-9]*", "a positive whole number"))

    def flag(self) -> bool:
        return self.matching("(?i)true|false", "true or false").lower() == "true"

    def items(self) -> list[Value]:
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.error(f"{self.name} must be a list")
        return [Value(self.path, f"an entry of {self.name}", item) for item in self.node.value]

    def entries(self, known: Collection[str] | None = None) -> dict[str, Value]:
        """Return a mapping's entries. No key may repeat, nor be outside `known` if given."""
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error(f"{self.name} must be a mapping of 'key: value' lines")
        entries: dict[str, Value] = {}
        for key_node, node in self.node.value:
            key = Value(self.path, "a key", key_node)
            name = key.text()
            if name in entries:
                raise key.error(f"'{name}' appears twice in {self.name}")
            if known is not None and name not in known:
                raise key.error(f"unknown key '{name}' in {self.name}. {suggest(name, known)}")
            entries[name] = Value(self.path, f"'{name}'", node)
        return entries

    def record(self, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Value]:
        """Return the entries of a mapping with a fixed set of keys."""
        entries = self.entries([*required, *optional])
        for name in required:
            if name not in entries:
                raise self.error(f"{self.name} lacks the key '{name}'")
        return entries


def load(
    path: Path, *, version: int, keys: Collection[str], optional: Collection[str] = ()
) -> dict[str, Value]:
    """Read a file that says `format: <version>` and has `keys`, and maybe `optional`, besides."""
    try:
        with path.open("rb") as file:
            node = yaml.compose(file, yaml.SafeLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not valid YAML in UTF-8: {error}") from None
    if node is None:
        raise ConfigError(f"{path}: the file is empty; it must begin with 'format: {version}'")
    document = Value(path, "the file", node)
    # The format comes first: a newer one is the reason for any key that we do not know.
    found = document.entries().get("format")
    if found and found.text() != str(version):
        raise found.error(f"this torchfork reads format {version}, not {found.text()}")
    return document.record(["format", *keys], optional)
