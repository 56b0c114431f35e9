"""`bump`: a release becomes a pin, and the default once the stack passes on it."""

import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from torchfork.build.graft.route import Graft
from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.stack.onto import variants
from torchfork.stack.onto.moving import rebase_onto
from torchfork.stack.rebase import rebase
from torchfork.stack.results import Rebased
from torchfork.target.installed import named_base
from torchfork.target.target import Target
from torchfork.target.toolchain import Toolchain
from torchfork.tasks.choice import Choice
from torchfork.testing import environment, suites
from torchfork.testing.upstream_tests import suite
from torchfork.upstream.base import CachedWheel, download_wheel
from torchfork.upstream.origin import Origin
from torchfork.upstream.torchvision import find_torchvision
from torchfork.util import files
from torchfork.util.errors import BaseWheelError, ConfigError, ConflictError, ForkError
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log
from torchfork.util.yamledit import Editor
from torchfork.util.yamlfile import Location


def bump(project: Project, release: str, choice: Choice) -> None:
    """Make `release` the default if all passes. `choice` may name a base and a Python."""
    listed = _listed(project, release)
    python = Interpreter.probe(choice.python)
    local = named_base(choice.base, python, project.cache) if choice.base else None
    target = Target(project, project.pins.default, python, local)
    # Before any download, so that a machine that cannot build is told at once.
    Toolchain.find(python)
    selection = project.selection(None)
    target = _with_pin(target, listed) if listed else _with_new_pin(target, _parse(release))

    name, default = target.pin.name, project.pins.default.name
    options = asdict(choice.lasting(target))
    given = [f"--{key}={options[key]}" for key in ("base", "python") if options[key]]
    again = project.command("bump", options=[name, *project.options, *given])
    log.info("The default stays %s until all passes. If this is cut short, run: %s", default, again)
    try:
        with files.locked(target.folder):
            target, rebased = _settle(target, options)
            route = Graft(target)
            route.prepare()
            tested = environment.install(route, route.build(rebased))
        suites.test_dtr(target.project, tested, [])
        origin = Origin.select(target.project, target.pin, None, None)
        suite.run(route, tested, suite.Request(selection, origin))
    except ForkError as error:
        raise ForkError(
            f"{error}\n{name} is a pin, and the default is still {default}. "
            f"When that is mended, run:\n  {again}"
        ) from error

    _set_in_pins(target.project, [], "default", name)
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
    return project.pins.find(release) or next((p for p in pins if p.wheel == _parse(release)), None)


def _with_pin(target: Target, pin: Pin) -> Target:
    if target.local_base:
        target.local_base.check(pin, target.python)
    elif pin.wheel is None:
        raise BaseWheelError(
            f"upstream has no wheel of {pin.name}. Test it with --route source, and then change "
            f"the default in {target.project.pins.path}."
        )
    return replace(target, pin=pin)


def _with_new_pin(target: Target, version: Version) -> Target:
    """Add the pin of `version` to pins.yaml, with the commit that its wheel was built from."""
    project, python = target.project, target.python
    project.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".bump-", dir=project.cache) as folder:
        stock = target.local_base or download_wheel(version, python, Path(folder))
        release = Version(stock.version.public)
        if version not in (release, stock.version):
            raise BaseWheelError(
                f"--base is torch {stock.version}, not {version}. Name the right one."
            )
        version = stock.version if version.local else release  # 2.16.0, if 2.16 was asked for
        pin = Pin.of_wheel(version, stock.commit)
        stock.check(pin, python)
        if not target.local_base:
            CachedWheel(pin, python, project.cache).adopt(stock)

    entry = {"commit": pin.commit, "wheel": str(version)}
    if torchvision := find_torchvision(version, python):
        entry["torchvision"] = str(torchvision)
    if pin.name not in project.with_stack(project.stack).pins.by_name:
        _set_in_pins(project, ["pins"], pin.name, entry)
    log.info("Added the pin %s (%s)", pin.name, pin.commit[:10])
    project = project.with_stack(project.stack)
    return replace(target, project=project, pin=project.pins.named(pin.name))


def _set_in_pins(project: Project, mapping: Location, key: str, value: object) -> None:
    with files.locked_folder(project.stack):
        path = project.writable().pins.path
        pins = Editor(path)
        pins.set(mapping, key, value)
        files.write(path, bytes(pins))


def _settle(target: Target, options: dict[str, Any]) -> tuple[Target, Rebased]:
    """Rebase, and write down what had to be merged: the default must need no other pin's wheel."""
    rebased = rebase_onto(target, options)
    if rebased.edits:
        raise ConflictError(
            f"{rebased.repo.path} holds edits that are not exported, so its tests would say "
            "nothing of the stack. Set them aside, or run\n"
            f"  {target.command('export')}"
        )
    repo, before = rebased.repo, target
    for result in rebased.patches:
        patch, merge = result.patch, result.merge
        if merge and not variants.obstacle(target, patch):
            target = variants.record(target, repo, patch, merge, merge.commit(repo))
    return target, rebased if target is before else rebase(target)
