"""Editing our YAML files so that their comments, quotes and line ends stay as they are."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from torchfork.util import files
from torchfork.util.errors import ConfigError


@contextmanager
def editing(path: Path, default: str | None = None) -> Iterator[Any]:
    """Yield the document in `path`, or `default` if it is missing. Write it if it changed."""
    is_new = default is not None and not path.exists()
    data = (default or "").encode() if is_new else path.read_bytes()
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1 << 20
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        document = yaml.load(data.decode("utf-8-sig").replace("\r\n", "\n"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is to be edited, so save it as UTF-8.") from None

    def dump() -> bytes:
        stream = io.BytesIO()
        yaml.dump(document, stream)
        return stream.getvalue()

    before = dump()
    yield document
    if (after := dump()) != before or is_new:
        with files.replacing(path) as file:
            file.write(codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b"")
            file.write(after.replace(b"\n", b"\r\n") if b"\r\n" in data else after)
