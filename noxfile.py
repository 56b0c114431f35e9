"""Thin sessions over `torchfork`. Its options go after `--`: `nox -s build -- --pin v2.16.0`."""

import os
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).parent
WORK = Path(os.environ.get("TORCHFORK_WORK") or ROOT / ".work").expanduser()
PYPROJECT = nox.project.load_toml(ROOT / "pyproject.toml")

nox.needs_version = ">=2025.2.9"
nox.options.envdir = str(WORK / "nox")
nox.options.reuse_venv = "yes"
nox.options.sessions = ["rebase", "build", "test"]
nox.options.stop_on_first_error = True


def torchfork(session: nox.Session, *groups: str) -> None:
    """Run the subcommand that has the session's name."""
    if session.venv_backend != "none":
        extras = nox.project.dependency_groups(PYPROJECT, *groups)
        session.install(*PYPROJECT["project"]["dependencies"], *extras)
    arguments = list(session.posargs)
    if {"test", "bench", "sanitize"}.intersection(sys.argv[: len(sys.argv) - len(arguments)]):
        arguments.insert(0, "--keep-unknown")  # they are for pytest or the benchmark
    env = {"PYTHONPATH": str(ROOT / "scripts")}
    session.run("python", "-m", "torchfork", session.name, *arguments, env=env)


@nox.session
def rebase(session: nox.Session) -> None:
    """Apply the patches and the overlay to the pin, in a git repository."""
    torchfork(session)


@nox.session
def build(session: nox.Session) -> None:
    """Build the patched tree into a wheel in dist/."""
    torchfork(session)


@nox.session
def test(session: nox.Session) -> None:
    """Lint, test the tool, and run the DTR suite and upstream's tests in the built wheel."""
    torchfork(session, "dev")


@nox.session
def bench(session: nox.Session) -> None:
    """Run the benchmarks in the built wheel."""
    torchfork(session)


@nox.session
def sanitize(session: nox.Session) -> None:
    """Run long random programs in a build with ASan and UBSan."""
    torchfork(session)
