"""The one YAML reader. Scalars stay text, so version 2.10 never turns into the number 2.1."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

# The keys and list positions that lead from the top of a document to a value.
Location = Sequence[str | int]


class Unreadable(ValueError):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class _Strict(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value).strip(), key.start_mark.line + 1
            if name in lines:
                raise Unreadable(f"'{name}' appears twice; first on line {lines[name]}", line)
            lines[name] = line
        return dict(zip(lines, super().construct_mapping(node, deep).values(), strict=True))


def read(path: Path) -> tuple[Any, yaml.Node | None]:
    """Return the data in `path` and its top node, which an empty file lacks. No key may repeat."""
    try:
        with path.open("rb") as file:
            loader = _Strict(file)
            root = loader.get_single_node()
        return root and loader.construct_document(root), root
    except OSError as error:
        raise Unreadable(str(error.strerror)) from None
    except yaml.YAMLError as error:
        raise Unreadable(f"not valid YAML in UTF-8: {error}") from None


def parse(text: str) -> Any:
    """Return just the data of `text`, quickly enough for upstream's large files."""
    try:
        return yaml.load(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        raise Unreadable(f"not valid YAML: {error}") from None


def walk(root: yaml.Node, location: Location) -> list[tuple[yaml.Node, yaml.Node]]:
    """Return the key and the value of each step that exists. A list's entry is its own key."""
    steps = [(root, root)]
    for step in location:
        node = steps[-1][1]
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            steps.append((node.value[step],) * 2)
        elif isinstance(node, yaml.MappingNode) and (
            found := [pair for pair in node.value if pair[0].value.strip() == step]
        ):
            steps += found[:1]
        else:
            break
    return steps
