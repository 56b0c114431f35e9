"""The names of patches, and their order in `series.yaml`."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from torchfork.util.yamledit import Editor

_DROP_WHEN = "Upstream has this change."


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


def relist(series: Editor, order: Sequence[str], reasons: Mapping[str, str]) -> bytes:
    """Return the file with the patches `order`. `reasons` has a `why` for each new one."""
    places = {entry["file"].strip(): n for n, entry in enumerate(series.data["patches"])}

    def new(name: str) -> dict[str, object]:
        return {"file": name, "why": reasons[name].strip() or name, "drop_when": _DROP_WHEN}

    series.arrange("patches", [places[name] if name in places else new(name) for name in order])
    return bytes(series)
