"""What torch.dtr replaces in upstream's Python as it is imported."""

import re
from collections.abc import Iterator

from torchfork.tasks.track.comparison import Comparison
from torchfork.tasks.track.report import Alarm
from torchfork.tasks.track.runtime import read_data

_LIST = "torch/dtr/_hooks/replaced.ini"
_STUBS = "torch/_C/__init__.pyi"  # all that a history of wheels has of the C++ bindings


def files(comparison: Comparison) -> dict[str, str]:
    """Map each replaced name to the file of upstream's that defines it."""
    sections = read_data(comparison.overlay, _LIST).values()
    return {name.removesuffix("?"): path for each in sections for name, path in each.items()}


def alarms(comparison: Comparison) -> Iterator[Alarm]:
    gone = []
    for name, path in files(comparison).items():
        texts = comparison.read(path if path in comparison.paths[0] else _STUBS)
        # Any class has an __init__, so for such a name it is the class that tells.
        word = name.removesuffix(".__init__").rpartition(".")[2]
        before, after = (re.search(rf"\b{re.escape(word)}\b", text) for text in texts)
        if before and not after:
            gone.append(f"torch.{name}")
    if gone:
        text = f"Names that torch.dtr replaces are gone or have moved. Update {_LIST}"
        yield Alarm("replaced-name", text, tuple(gone))
