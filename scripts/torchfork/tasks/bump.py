"""`bump`: a release becomes a pin, and the default once the stack passes on it."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.config.selections import Shard, load_selection
from torchfork.stack.onto import variants
from torchfork.stack.onto.moving import rebase_onto
from torchfork.stack.rebase import Rebased, rebase
from torchfork.target.target import Target
from torchfork.target.toolchain import Toolchain
from torchfork.tasks import pipeline as steps
from torchfork.tasks.choice import absolute
from torchfork.testing import environment, suites
from torchfork.testing.upstream_tests import suite
from torchfork.upstream import base
from torchfork.upstream.history.model import find_pin, made_up_pin
from torchfork.upstream.origin import Origin
from torchfork.upstream.torchvision import find_torchvision
from torchfork.util import files, yamledit
from torchfork.util.errors import BaseError, ConfigError, ConflictError, ForkError

log = logging.getLogger(__name__)


def bump(project: Project, release: str, *, base: str | None, python: str | None) -> None:
    """Make `release` the default if all passes. `base` and `python` are the options."""
    listed = _listed(project, release)
    target = Target.select(project, python=python).with_base(base)
    # Before any download, so that a machine that cannot build is told at once.
    toolchain = Toolchain.find(target.python)
    selection = load_selection(project.root / "ci/upstream/selections.yaml", None)
    target = _with_pin(target, listed) if listed else _with_new_pin(target, _parse(release))

    name, default = target.pin.name, project.pins.default.name
    options = {"base": absolute(base), "python": python and str(target.python.executable)}
    given = [f"--{key}={value}" for key, value in options.items() if value]
    again = project.command("bump", options=[name, *project.options, *given])
    log.info("The default stays %s until all passes. If this is cut short, run: %s", default, again)
    try:
        with files.locked(target.folder):
            target, rebased = _settle(target, options | {"onto": name})
            tested = environment.install(target, steps.prepare(target, toolchain)(rebased))
        suites.test_dtr(target.project, tested, [])
        origin = Origin.select(target.project, target.pin, None, None)
        request = suite.Request(selection, Shard(1, 1), origin, needs_source=False, junit=None)
        suite.run(target, tested, request)
    except ForkError as error:
        raise ForkError(
            f"{error}\n{name} is a pin, and the default is still {default}. "
            f"When that is mended, run:\n  {again}"
        ) from error

    with files.locked_folder(project.stack), yamledit.editing(_writable_pins(target)) as pins:
        pins["default"] = name
    log.info("All passed, and %s is the default. Commit %s.", name, project.stack / "patches")


def _parse(release: str) -> Version:
    try:
        return Version(release)
    except InvalidVersion:
        raise ConfigError(
            f"'{release}' is no pin, and no version such as 2.16.0. "
            "For another tag or a commit, use `rebase --onto`."
        ) from None


def _listed(project: Project, release: str) -> Pin | None:
    pins = project.pins.by_name.values()
    return find_pin(project, release) or next((p for p in pins if p.wheel == _parse(release)), None)


def _with_pin(target: Target, pin: Pin) -> Target:
    if target.local_base:
        target.local_base.check(pin, target.python)
    elif pin.wheel is None:
        raise BaseError(
            f"upstream has no wheel of {pin.name}. Test it with --route source, and then change "
            f"the default in {target.project.pins.path}."
        )
    return replace(target, pin=pin)


def _with_new_pin(target: Target, version: Version) -> Target:
    """Add the pin of `version` to pins.yaml, with the commit that its wheel was built from."""
    project, python = target.project, target.python
    project.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".bump-", dir=project.cache) as folder:
        stock = target.local_base or base.download_wheel(version, python, Path(folder))
        release = Version(stock.version.public)
        if version not in (release, stock.version):
            raise BaseError(f"--base is torch {stock.version}, not {version}. Name the right one.")
        version = stock.version if version.local else release  # 2.16.0, if 2.16 was asked for
        pin = made_up_pin(f"v{version}", stock.commit, release, wheel=version)
        stock.check(pin, python)
        if not target.local_base:
            base.adopt(stock, pin, python, project.cache)

    entry = {"commit": pin.commit, "wheel": str(version)}
    if torchvision := find_torchvision(version, python):
        entry["torchvision"] = str(torchvision)
    with files.locked_folder(project.stack), yamledit.editing(_writable_pins(target)) as pins:
        pins["pins"].setdefault(pin.name, entry)
    log.info("Added the pin %s (%s)", pin.name, pin.commit[:10])
    project = project.with_stack(project.stack)
    return replace(target, project=project, pin=project.pins.named(pin.name))


def _writable_pins(target: Target) -> Path:
    return target.project.writable().pins.path


def _settle(target: Target, options: dict[str, str | None]) -> tuple[Target, Rebased]:
    """Rebase, and write down what had to be merged: the default must need no other pin's wheel."""
    rebased = rebase_onto(target, options)
    if rebased.edits:
        raise ConflictError(
            f"{rebased.tree.path} holds edits that are not exported, so its tests would say "
            "nothing of the stack. Set them aside, or run\n"
            f"  {target.project.command('export', options=target.options)}"
        )
    repo, before = rebased.tree.repo, target
    for outcome in rebased.outcomes:
        patch, merge = outcome.patch, outcome.merge
        if merge and not variants.obstacle(target, patch):
            target = variants.record(target, repo, patch, merge, merge.commit(repo))
    return target, rebased if target is before else rebase(target)
