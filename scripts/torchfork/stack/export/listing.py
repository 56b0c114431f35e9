"""The list in `series.yaml`, edited as text so that each entry keeps its bytes and its comments.

A YAML library ties a comment to the entry before it, and people write it above the one it is for.
"""

import codecs
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import cast

import yaml

from torchfork.util.errors import ConfigError

_DROP_WHEN = "Upstream has this change."
# Whole lines of comment that end a text.
_COMMENTS_ABOVE = re.compile(r"(?m)(^ *#.*\n)*\Z")


def file_name(subject: str, taken: Collection[str]) -> str:
    """Return an unused name for the patch of a new commit."""
    words = re.sub(r"[^a-z0-9]+", "-", subject.lower()).strip("-")
    stem = (words if len(words) <= 52 else words[:53].rpartition("-")[0]) or "change"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}.patch" for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def arrange(listed: Sequence[str], wanted: Sequence[str], dropped: Iterable[str]) -> list[str]:
    """Bring those of `listed` that are `wanted` into that order. The others stay where they are."""
    gone = set(dropped)
    moved = (name for name in wanted if name in listed)
    order = [next(moved) if name in wanted else name for name in listed if name not in gone]
    place = len(order)
    for name in reversed(wanted):
        if name in listed:
            place = order.index(name)
        else:
            order.insert(place, name)
    return order


def relist(data: bytes, order: Sequence[str], reasons: Mapping[str, str]) -> bytes:
    """Return the file `data` with the patches `order`. `reasons` has a `why` for each new one."""
    with suppress(ValueError, yaml.YAMLError):
        old = data.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n") + "\n"
        new = _relisted(old, order, reasons)
        before, after = (yaml.load(text, yaml.BaseLoader) for text in (old, new))
        kept = [entry for entry in before.pop("patches") if entry["file"].strip() in order]
        found = after.pop("patches")
        names = [entry["file"].strip() for entry in found]
        if before == after and names == list(order) and all(entry in found for entry in kept):
            mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
            return mark + new.replace("\n", "\r\n" if b"\r\n" in data else "\n").encode()
    raise ConfigError(
        "patches/series.yaml cannot be edited in the form that it has, so nothing was written. "
        "Save it as UTF-8, with each entry starting on a line of its own, and without anchors."
    )


def _relisted(text: str, order: Sequence[str], reasons: Mapping[str, str]) -> str:
    document = cast(yaml.MappingNode, yaml.compose(text, yaml.SafeLoader))
    key, patches = next(pair for pair in document.value if pair[0].value == "patches")
    start = text.index(":", key.end_mark.index) + 1
    indent = " " * (key.start_mark.column + 2 if patches.flow_style else patches.start_mark.column)

    entries: dict[str, tuple[str, str]] = {}  # what stands above each, and the entry itself
    if patches.flow_style:
        end = _line_end(text, patches.end_mark.index)
        rest_of_line = text[patches.end_mark.index : end]
        for item in patches.value:
            entry = text[item.start_mark.index : item.end_mark.index]
            entries[_name(item)] = ("", f"{indent}- {entry}\n")
    else:
        end = _line_end(text, start)
        rest_of_line = text[start:end]
        for item in patches.value:
            above, first = end, text.rindex(f"\n{indent}-", 0, item.start_mark.index) + 1
            end = _line_end(text, (item if item.flow_style else item.value[-1][1]).end_mark.index)
            while re.match(f"{indent} +#", text[end:]):
                end = _line_end(text, end + 1)
            entries[_name(item)] = (text[above:first], text[first:end])

    # A comment right above a dropped entry goes with it. One that stands apart is a heading.
    blocks, headings = {}, ""
    for name, (lead, entry) in entries.items():
        if name in order:
            blocks[name], headings = headings + lead + entry, ""
        elif "#" in (heading := _COMMENTS_ABOVE.sub("", lead)):
            headings += heading
    body = "".join(blocks[n] if n in blocks else _entry(n, reasons[n], indent) for n in order)
    return f"{text[:start]}{'' if order else ' []'}{rest_of_line}{body}{headings}{text[end:]}"


def _name(item: yaml.Node) -> str:
    return str(next(value.value for key, value in item.value if key.value == "file")).strip()


def _line_end(text: str, index: int) -> int:
    """A block scalar ends after its line break, and any other node before it."""
    return text.index("\n", index - 1) + 1


def _entry(name: str, why: str, indent: str) -> str:
    fields = {"file": name, "why": why.strip() or name, "drop_when": _DROP_WHEN}
    dumped = yaml.safe_dump([fields], sort_keys=False, allow_unicode=True, width=1 << 20)
    return "".join(indent + line for line in dumped.splitlines(keepends=True))
