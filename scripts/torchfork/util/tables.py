"""Rows of text in columns. The first row is the heading."""

from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def plain(rows: Rows) -> str:
    """Return a table for a terminal."""
    return "\n".join("  ".join(row).rstrip() for row in padded(rows))


def padded(rows: Rows) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [list(map(str.ljust, row, widths)) for row in rows]
