"""The virtual environment in which a built wheel is tested.

Installing torch and its CUDA libraries takes minutes, so pip does that once. From then on, a new
wheel on the same base is installed by replacing just the files in which it differs.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from torchfork.build.route import Route
from torchfork.target.target import Target
from torchfork.util import files, process, wheel
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log


def install(route: Route, built: Path) -> Interpreter:
    """Return a Python that has the wheel `built` and what the DTR suite needs."""
    target, folder = route.target, route.target.environment_folder
    executable = folder / "bin/python"
    requirements = _requirements(route)
    foundation = {
        "format": 1,
        "base": route.foundation(built),
        "python": [target.python.version, str(target.python.include)],
    }
    # Written last, and removed before any change: without it the environment is not trusted.
    stamp = folder / "torchfork.json"
    found = json.loads(stamp.read_bytes()) if stamp.exists() and executable.exists() else {}
    installed = set(found.pop("requirements", []))

    if found == foundation and installed <= set(requirements):
        python = Interpreter.probe(executable)
        installed_at = stamp.stat().st_mtime_ns
        stamp.unlink()
        _replace_files(python.site_packages, built, wheel.read_record(built), installed_at)
        is_complete = installed == set(requirements)
    else:
        python = _create(target)
        is_complete = False

    if not is_complete:
        remedy = "pip could not install the wheel beside what the DTR suite needs."
        python.pip("install", "--no-compile", built, *requirements, remedy=remedy)
    files.write(stamp, json.dumps(foundation | {"requirements": requirements}).encode())
    return python


@contextmanager
def with_baseline(route: Route, python: Interpreter) -> Iterator[Interpreter]:
    """Yield a copy of the environment of `python`, whose torch is the one without the stack.

    The copy is made of hard links, so it costs only the files in which the two wheels differ.
    """
    target, (other, record) = route.target, route.baseline()
    with tempfile.TemporaryDirectory(prefix="baseline-", dir=target.folder) as folder:
        copy = target.python.new_environment(Path(folder))
        with files.locked(target.folder):
            process.run(["cp", "-alT", python.site_packages, copy.site_packages])
        _replace_files(copy.site_packages, other, record, installed_at=time.time_ns())
        yield copy


def _create(target: Target) -> Interpreter:
    folder = target.environment_folder
    log.info("Making the test environment in %s", folder)
    python = target.python.new_environment(folder)
    if site_packages := target.local_base and target.local_base.site_packages:
        # An installed base lends its dependencies, so that no network is needed for them.
        (python.site_packages / "base.pth").write_text(f"{site_packages}\n")
    return python


def _requirements(route: Route) -> list[str]:
    text = (route.target.project.root / "ci/test-requirements.txt").read_text(encoding="utf-8-sig")
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    return sorted(filter(None, lines + route.companions()))


def _replace_files(site_packages: Path, built: Path, new: wheel.Record, installed_at: int) -> None:
    """Turn the torch in `site_packages` into what pip would install from `built`."""
    old_info = next(site_packages.glob("torch-*.dist-info"))
    old = wheel.parse_record((old_info / "RECORD").read_bytes())
    with ZipFile(built) as archive:
        info = wheel.dist_info(archive)
        old_info.rename(site_packages / info)
        old = {name.replace(old_info.name, info, 1): digest for name, digest in old.items()}

        # pip's own additions stay, except for its note of which file it installed.
        pips = (f"{info}/INSTALLER", f"{info}/REQUESTED", "../")
        record = new | {name: old[name] for name in old if name.startswith(pips)}
        for name in old.keys() - record.keys():
            _remove(site_packages / name)

        for name, digest in new.items():
            path = site_packages / name
            is_intact = path.exists() and path.stat().st_mtime_ns <= installed_at
            if old.get(name) != digest or not is_intact:
                _remove_bytecode(path)
                with files.replacing(path) as file, archive.open(name) as source:
                    shutil.copyfileobj(source, file)
                if wheel.is_executable(archive.getinfo(name)):
                    path.chmod(0o755)
    files.write(site_packages / info / "RECORD", wheel.format_record(record))


def _remove(path: Path) -> None:
    """Remove a file and the folders that this empties, which would import as packages."""
    path.unlink(missing_ok=True)
    _remove_bytecode(path)
    for folder in (path.parent / "__pycache__", *path.parents):
        if folder.exists() and not any(folder.iterdir()):
            folder.rmdir()
        elif folder.name != "__pycache__":
            break


def _remove_bytecode(path: Path) -> None:
    for cached in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        cached.unlink()
