"""Sparing the file that a mistaken path names."""

from __future__ import annotations

import os
from collections.abc import Callable

_HEAD_BYTES = 1 << 16


def check_replaceable(
    path: str | os.PathLike[str], kind: str, is_of_kind: Callable[[bytes], object]
) -> None:
    """Raise `FileExistsError` if writing would destroy a file that does not start as a `kind`.

    A device, a pipe and an empty file have nothing to lose.
    """
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if head and not is_of_kind(head):
        raise FileExistsError(
            f"torch.dtr will not replace {os.fspath(path)!r}, which is not {kind}. "
            "Name another file, or delete that one."
        )
