"""Rows of text as a table, for a terminal or in Markdown. The first row is the heading."""

from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def plain(rows: Rows) -> str:
    return "\n".join("  ".join(row).rstrip() for row in _padded(rows))


def markdown(rows: Rows) -> str:
    """The cells are taken as Markdown."""
    heading, *body = _padded(rows)
    rule = ["-" * len(cell) for cell in heading]
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, rule, *body))


def _padded(rows: Rows) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [list(map(str.ljust, row, widths)) for row in rows]
