"""Rebase, build and test on every pin, and print a table; other arguments go to DTR's tests."""

import argparse
from pathlib import Path

from torchfork.cli import options as arguments
from torchfork.config.selections import load_selection
from torchfork.target.target import Target
from torchfork.tasks import matrix
from torchfork.tasks import pipeline as steps
from torchfork.util import files, tables
from torchfork.util.errors import ConfigError, SuiteError

FORWARDS = True
_PASSED_ON = ("python", "route", "profile")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pin", action="append", help="only this pin; may be repeated, or a list with commas"
    )
    parser.add_argument("--python", help="the interpreter to build for (default: this one)")
    parser.add_argument("--route", choices=["graft", "source"], help="as for `build`")
    parser.add_argument("--profile", help="for a source build, a name in ci/profiles.yaml")
    parser.add_argument("--only", choices=matrix.SUITES, help="run just this suite")
    parser.add_argument("--selection", help="a name in ci/upstream/selections.yaml")
    parser.add_argument(
        "--clean",
        action="store_true",
        help="after each pin, delete its test environment and its unpacked wheel",
    )
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the table here too")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here")


def run(options: argparse.Namespace) -> None:
    # Whatever would fail on every pin is said before the first download.
    targets = _select_targets(options)
    suites = _select_suites(options, targets[0])
    steps.prepare(targets[0])
    shared = [f"--{name}={value}" for name in _PASSED_ON if (value := getattr(options, name))]

    rows: list[matrix.Row] = []
    try:
        for target in targets:
            rows.append(matrix.run_pin(target, [*target.options, *shared], suites))
            _write(options.markdown, tables.markdown(matrix.table(rows)))
            _write(options.json, matrix.as_json(rows))
            if options.clean:
                matrix.clean(target)
    finally:  # an interrupted run shows how far it came
        if rows:
            print(tables.plain(matrix.table(rows)))
    if failed := [row for row in rows if not row.passed]:
        logs = "".join(f"\n  {row.pin}: {row.log}" for row in failed)
        raise SuiteError(f"{len(failed)} of {len(rows)} pins failed. Their logs:{logs}")


def _select_targets(options: argparse.Namespace) -> list[Target]:
    pins = arguments.select_project(options).pins
    words = [word for listed in options.pin or [] for word in listed.replace(",", " ").split()]
    names = dict.fromkeys(pins.named(word).name for word in words) or pins.by_name
    defaults = {"base": None, "source": None, "mirror": None, "dry_run": False}
    return [
        arguments.select_target(argparse.Namespace(**vars(options) | defaults | {"pin": name}))
        for name in names
    ]


def _select_suites(options: argparse.Namespace, target: Target) -> dict[str, list[str]]:
    selection = [f"--selection={options.selection}"] if options.selection else []
    suites = {"dtr": options.rest, "upstream": selection}
    if options.only == "upstream" and options.rest:
        raise ConfigError(f"upstream's tests do not take {' '.join(options.rest)}")
    if options.only != "dtr":
        load_selection(target.project.root / "ci/upstream/selections.yaml", options.selection)
    return {options.only: suites[options.only]} if options.only else suites


def _write(path: Path | None, text: str) -> None:
    if path:
        with files.replacing(path) as file:
            file.write(text.encode())
