"""Build, lint, and test the tool, DTR, the bundle and upstream; other arguments go to DTR's."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from torchfork.cli import options as arguments
from torchfork.config.selections import Shard, load_selection
from torchfork.target.target import Target
from torchfork.tasks import pipeline as steps
from torchfork.testing import environment, suites
from torchfork.testing.upstream_tests import suite
from torchfork.upstream.origin import Origin
from torchfork.util.errors import ConfigError

log = logging.getLogger(__name__)

FORWARDS = True
_TEST_PARTS = ("lint", "tool", "dtr", "bundle", "upstream")
_CHECKOUT_PARTS = ("lint", "tool")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target_arguments(parser)
    parser.add_argument("--only", choices=_TEST_PARTS, help="run just this part")
    upstream = parser.add_argument_group("upstream's tests")
    upstream.add_argument("--selection", help="a name in ci/upstream/selections.yaml")
    upstream.add_argument("--shard", default="1/1", metavar="K/N", help="run one of N parts")
    upstream.add_argument("--time-limit", type=int, metavar="SECONDS", help="for each test")
    upstream.add_argument("--junit", type=Path, metavar="FILE", help="write the report here")


def run(options: argparse.Namespace) -> None:
    target = arguments.select_target(options)
    project = target.project
    parts = [options.only] if options.only else list(_TEST_PARTS)
    if project.is_installed:
        if options.only in _CHECKOUT_PARTS:
            raise ConfigError(
                f"--only {options.only} checks torchfork's source. Run it in a checkout."
            )
        if not options.only:
            log.info("Not run: lint and the tool's own tests, which need a checkout of torchfork.")
        parts = [part for part in parts if part not in _CHECKOUT_PARTS]
    if options.route == "source":
        if options.only == "bundle":
            raise ConfigError("--only bundle is for a graft: a source build has no bundle.")
        parts = [part for part in parts if part != "bundle"]
    # Before the build, which may take hours, so that a mistyped option is said at once.
    request = _upstream_request(target, options) if "upstream" in parts else None
    python = steps.build_and_install(target) if {*parts} - {*_CHECKOUT_PARTS} else None
    if "lint" in parts:
        suites.lint(project)
    if "tool" in parts:
        suites.test_tool(project, options.rest if options.only else [])
    if python and "dtr" in parts:
        suites.test_dtr(project, python, options.rest)
    if python and "bundle" in parts:
        with environment.with_stock_torch(target, python) as stock:
            rest = options.rest if options.only else []
            suites.test_bundle(project, stock, steps.bundle(target), rest)
    if python and request:
        suite.run(target, python, request)


def _upstream_request(target: Target, options: argparse.Namespace) -> suite.Request:
    if options.only and options.rest:
        raise ConfigError(f"upstream's tests do not take {' '.join(options.rest)}")
    project = target.project
    selection = load_selection(project.root / "ci/upstream/selections.yaml", options.selection)
    if options.time_limit is not None:
        if options.time_limit < 1:
            raise ConfigError("--time-limit takes a positive number of seconds")
        selection = replace(selection, time_limit=options.time_limit)
    return suite.Request(
        selection=selection,
        shard=Shard.parse(options.shard),
        origin=Origin.select(project, target.pin, options.source, options.mirror),
        needs_source=bool(options.source or options.mirror or target.has_whole_tree),
        junit=options.junit,
    )
