"""The plot of a sweep. Nothing else needs matplotlib."""

# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch.dtr._blocks.limits import format_bytes, parse_limit
from torch.dtr._files import check_replaceable
from torch.dtr._sweep.search import Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# How a file from matplotlib starts. The last five formats do not name their maker.
_PLOT = re.compile(
    rb"""\x89PNG .{0,200} Matplotlib | <\?xml .{0,1000} Matplotlib | %!PS .{0,1000} Matplotlib
    | %%\ Creator:\ Matplotlib | %PDF-1\.\d\n%\xac\xdc\ \xab\xba | \x1f\x8b .{8} [^\0]*\.svgz\0
    | \xff\xd8\xff | II\*\0 | GIF8 | RIFF.{4}WEBP | .{4}ftypavif""",
    re.DOTALL | re.VERBOSE,
)


def plot(trials: Sequence[Trial], path: str | os.PathLike[str] | None) -> Axes:
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "plotting a sweep needs matplotlib. Install it with: pip install matplotlib",
            name=error.name,
        ) from error

    # A figure for a file stays out of pyplot's list, and needs no display.
    figure = (pyplot.figure if path is None else pyplot.Figure)(layout="constrained")
    axes = figure.subplots()

    unit = format_bytes(trials[0].budget_bytes).split()[1]
    scale = int(parse_limit(f"1 {unit}"))
    timed = [(t.budget_bytes / scale, t.seconds, t.slowdown) for t in trials if t.seconds]
    axes.plot([x for x, _, _ in timed], [y for _, y, _ in timed], marker="o")
    for x, y, slowdown in timed:
        axes.annotate(f"{slowdown:.2f}×", (x, y), xytext=(4, 6), textcoords="offset points")
    if too_small := [trial.budget_bytes / scale for trial in trials if trial.error]:
        axes.axvspan(0, max(too_small), color="0.9", label="does not fit")
        axes.legend(loc="lower left")
    axes.margins(0.1)
    axes.set(xlabel=f"Budget ({unit})", ylabel="Time of a step (s)", xlim=(0, None))
    axes.set_ylim(0, 1.15 * max((y for _, y, _ in timed), default=1))
    axes.grid(alpha=0.3)
    if path is not None:
        name = os.fspath(path)
        if not os.path.splitext(name)[1][1:]:  # matplotlib would add it, after our check
            name = f"{name.rstrip('.')}.{figure.canvas.get_default_filetype()}"
        check_replaceable(name, "a plot", _PLOT.match)
        figure.savefig(name)
    return axes
