"""The options that several commands share, and what they select."""

import argparse
from pathlib import Path

from torchfork.config.profiles import load_profile
from torchfork.config.project import Project
from torchfork.target.source import SourceTarget
from torchfork.target.target import Target
from torchfork.upstream.origin import KINDS, Origin
from torchfork.util.errors import ConfigError


def add_project_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that every command takes."""
    parser.add_argument(
        "--stack",
        type=Path,
        metavar="DIR",
        help="a folder with patches/ and overlay/ of your own, on top of ours or in their place",
    )
    parser.add_argument("--debug", action="store_true", help="show every command and traceback")


def select_project(options: argparse.Namespace) -> Project:
    return Project.find(options.stack)


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pin", help="a name in patches/pins.yaml (default: that of --base, if any)"
    )
    parser.add_argument(
        "--base",
        help="instead of downloading torch, use this wheel, the torch in this environment, "
        "or 'installed' for the torch of --python",
    )
    parser.add_argument("--python", help="the interpreter to build for (default: this one)")
    parser.add_argument(
        "--route",
        choices=["graft", "source"],
        default="graft",
        help="graft on upstream's wheel (default), or compile everything",
    )
    parser.add_argument("--profile", help="for a source build, a name in ci/profiles.yaml")
    parser.add_argument("--source", choices=KINDS, help="where upstream's source comes from")
    parser.add_argument("--mirror", help="the path or address of a copy of that source")
    parser.add_argument(
        "--dry-run", action="store_true", help="only print what a source build would run"
    )


def select_target(options: argparse.Namespace) -> Target:
    is_source = options.route == "source"
    if is_source and options.base:
        raise ConfigError("--base is for a graft. A source build takes --source and --mirror.")
    if not is_source and (options.profile or options.dry_run):
        raise ConfigError("--profile and --dry-run are for a source build. Add --route source.")
    project = select_project(options)
    target = Target.select(project, pin=options.pin, base=options.base, python=options.python)
    if not is_source:
        return target
    return SourceTarget(
        project,
        target.pin,
        target.python,
        origin=Origin.select(project, target.pin, options.source, options.mirror),
        profile=load_profile(project.root / "ci/profiles.yaml", options.profile),
    )
