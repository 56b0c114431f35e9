"""`build --route source`: from the patched tree to a checked wheel in `dist/`."""

import logging
import shlex
import shutil
from pathlib import Path

from torchfork.build.source import finish, preflight
from torchfork.build.source.builder import Builder
from torchfork.stack.rebase import Rebased
from torchfork.stack.tree import UPSTREAM
from torchfork.target.source import SourceTarget
from torchfork.util import files, process
from torchfork.util.repository import Repository

log = logging.getLogger(__name__)


def describe(target: SourceTarget) -> str:
    """Return what a build would run, as lines for a shell. Needs no source and no toolchain."""
    builder, origin = Builder(target), target.origin
    requirements = process.quote("build", *target.pin.build_requirements)
    return "\n".join(
        [
            f"# Fetch {target.pin.name} ({origin.kind}, {origin.key}) into {origin.folder}",
            f"# Apply the stack in {target.tree_folder}, and check that out in {builder.checkout}",
            process.quote(target.python.executable, "-m", "venv", builder.tools),
            f"# Install there: {requirements}, and the build requirements in pyproject.toml",
            process.quote("cd", builder.checkout),
            *(f"{name}={shlex.quote(value)}" for name, value in builder.environment().items()),
            process.quote(*builder.command),
            f"# Check the wheel, and write it to {target.project.dist}",
        ]
    )


def build(target: SourceTarget, rebased: Rebased) -> Path:
    """Build the tree as it stands into a wheel in `dist/`, and return that wheel."""
    builder, compiler, dist = Builder(target), _compiler_version(target), target.project.dist
    version = finish.fork_version(target, finish.build_hash(target, rebased.snapshot, compiler))
    tags = f"{target.python.tag}-{target.python.abi}-*.whl"
    existing = next(dist.glob(f"torch-{version}-{tags}"), None)
    if existing and builder.cmake_folder.exists():  # deleting the build folder asks for a rebuild
        log.info("Up to date: %s", existing)
        return existing

    raw = builder.build(rebased.tree.repo, rebased.snapshot)
    branded = finish.brand(target, rebased, raw, compiler)
    raw.unlink()
    finish.check_contents(builder, rebased, branded)
    finish.check_import(target, branded)

    path = dist / branded.name
    with files.locked(target.project.work / "dist"):
        with files.replacing(path) as file, branded.open("rb") as source:
            shutil.copyfileobj(source, file)
        for superseded in set(dist.glob(f"torch-{finish.version_prefix(target)}*-{tags}")) - {path}:
            superseded.unlink()
    branded.unlink()
    log.info("Built %s", path)
    return path


def build_baseline(target: SourceTarget) -> Path:
    """Return a wheel of the same source and profile without the stack. It is built once."""
    repo = Repository(target.tree_folder)
    key = finish.build_hash(target, repo.resolve(UPSTREAM), _compiler_version(target))

    def fill(folder: Path) -> None:
        log.info("Building %s without the stack, to compare with", target.pin.name)
        shutil.move(Builder(target).build(repo, UPSTREAM), folder)

    with files.locked(target.folder):
        return next(files.ensure_directory(target.build_folder / f"baseline-{key}", fill).iterdir())


def _compiler_version(target: SourceTarget) -> str:
    return process.capture([*preflight.compiler(target), "--version"]).partition("\n")[0]
