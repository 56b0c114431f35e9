"""Add the wheels in dist/ to a static package index, and print how to install from it."""

import argparse
from pathlib import Path
from urllib.parse import urlsplit

from torchfork.cli import options as arguments
from torchfork.config.project import Project
from torchfork.tasks import publish as index
from torchfork.util import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to", type=Path, metavar="DIR", help="the index's folder (default: dist/index)"
    )
    parser.add_argument(
        "--url", type=_address, help="where that folder is served, for the printed requirements"
    )
    parser.add_argument(
        "--wheel",
        type=Path,
        action="append",
        metavar="FILE",
        help="publish this wheel, and not those in dist/; may be repeated",
    )


def run(options: argparse.Namespace) -> None:
    project = arguments.select_project(options)
    folder = (options.to or project.dist / "index").expanduser().resolve()
    with files.locked(project.work / "dist"):  # or a build could replace a wheel meanwhile
        paths = options.wheel or sorted(project.dist.glob("*.whl"))
        if not paths:
            build = project.command("build", options=project.options)
            raise index.PublishError(f"{project.dist} holds no wheel. Run `{build}` first.")
        wheels = [index.Wheel.read(path.expanduser()) for path in paths]
        index.publish(wheels, folder)
    for wheel in {w.version: w for w in wheels if w.project == "torch"}.values():
        print(_requirements(project, wheel, options.url or f"{folder.as_uri()}/"))


def _address(text: str) -> str:
    if urlsplit(text).scheme not in ("http", "https", "file") or text.split() != [text]:
        raise argparse.ArgumentTypeError("give an address such as https://wheels.example.org/dtr/")
    return text.rstrip("/") + "/"


def _requirements(project: Project, wheel: index.Wheel, url: str) -> str:
    """The version is given whole, since pip takes the highest that any index has."""
    # pip warns of each package that an index on a disk lacks.
    source = f"--find-links {url}torch/" if url.startswith("file:") else f"--extra-index-url {url}"
    lines = ["# requirements.txt", source]
    if url.startswith("http:"):
        lines.append(f"--trusted-host {urlsplit(url).netloc.rpartition('@')[2]}")
    lines.append(f"torch=={wheel.version}")
    pin = project.pins.by_name.get(wheel.graft_pin or "")
    if pin and pin.torchvision:
        lines.append(f"torchvision=={pin.torchvision}")
    return "\n".join([*lines, ""])
