"""One self-contained HTML page of a trace. `page.js` draws it."""

from __future__ import annotations

import json
import logging
import re
from importlib import resources
from pathlib import Path
from string import Template

from torch.dtr._files import check_replaceable
from torch.dtr._traces.reading import read_trace

log = logging.getLogger(__name__)

_PAGE = re.compile(rb"(?is)\A\W*<!doctype html>.{0,1000}<title>DTR trace</title>")


def view(trace: Path, output: Path) -> None:
    """Write the page of the file `trace` to `output`.

    Raises `ValueError` if the file is no trace, is damaged or has a newer format,
    `FileExistsError` if `output` holds something other than such a page, and
    `ImportError` if plotly is not installed.
    """
    if output.exists() and output.samefile(trace):
        raise ValueError(f"the page would overwrite the trace {trace}. Name another output file.")
    content = read_trace(trace)
    check_replaceable(output, "the page of a trace", _PAGE.match)
    data = json.dumps({"name": trace.name, **vars(content)}, separators=(",", ":"))
    page = Template(_resource("page.html")).substitute(
        style=_resource("page.css"),
        plotly=_plotly_js(),
        # Only "<" can end the element that holds the data, or open a comment in it.
        data=data.replace("<", "\\u003c"),
        script=_resource("page.js"),
    )
    output.write_text(page, encoding="utf-8")
    if not content.is_whole:
        log.warning("%s is cut off: the page shows its first %.3g s", trace, content.seconds)


def _resource(name: str) -> str:
    return resources.files("torch.dtr._traces").joinpath(name).read_text(encoding="utf-8")


def _plotly_js() -> str:
    try:
        from plotly.offline import get_plotlyjs  # type: ignore[import-not-found, import-untyped, unused-ignore]
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "viewing a trace needs plotly. Install it with: pip install plotly", name=error.name
        ) from error
    return get_plotlyjs()
