"""Add the wheels in dist/ to a static package index, and print how to install from it."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from torchfork.cli.options import OnProject, option, repeated
from torchfork.tasks.publish import publish, requirements


def _address(text: str) -> str:
    if urlsplit(text).scheme not in ("http", "https", "file") or text.split() != [text]:
        raise argparse.ArgumentTypeError("give an address such as https://wheels.example.org/dtr/")
    return text.rstrip("/") + "/"


@dataclass(frozen=True, kw_only=True)
class Command(OnProject):
    to: Path | None = option("the index's folder (default: dist/index)", type=Path, metavar="DIR")
    url: str | None = option(
        "where that folder is served, for the printed requirements", type=_address
    )
    wheel: Sequence[Path] = repeated(
        "publish this wheel, and not those in dist/; may be repeated", type=Path, metavar="FILE"
    )

    def run(self) -> None:
        folder = (self.to or self.project.dist / "index").expanduser().resolve()
        for wheel in publish(self.project, self.wheel, folder):
            print(requirements(self.project, wheel, self.url or f"{folder.as_uri()}/"))
