"""What `test` and `bench` run."""

import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from torchfork import layout, process
from torchfork.interpreter import Interpreter
from torchfork.project import Project


def lint(project: Project) -> None:
    """Check style and types. Needs no torch, and gives the same verdict on every pin."""
    tools = Path(sysconfig.get_path("scripts"))
    native = sorted(
        path.relative_to(project.root)
        for folder in (project.overlay, project.root / "tests")
        for path in folder.rglob("*")
        if layout.is_native(path.name)
    )
    checks: list[tuple[process.Command, str]] = [
        ([tools / "ruff", "check"], "`ruff check --fix` mends some of these."),
        ([tools / "ruff", "format", "--check"], "`ruff format` mends these."),
        ([tools / "mypy"], ""),
    ]
    if native:
        remedy = "`clang-format -i FILE` mends these."
        checks.append(([tools / "clang-format", "--dry-run", "--Werror", *native], remedy))
    for check, remedy in checks:
        process.run(check, cwd=project.root, env=_environment(project), remedy=remedy)


def test_tool(project: Project, arguments: Sequence[str]) -> None:
    command = [sys.executable, *_pytest(project, "tests/tool"), *arguments]
    process.run(command, cwd=project.root, env=_environment(project))


def test_dtr(project: Project, python: Interpreter, arguments: Sequence[str], **env: str) -> None:
    _run_in(python, project, [*_pytest(project, "tests/dtr"), *arguments], **env)


def bench(project: Project, python: Interpreter, arguments: Sequence[str]) -> None:
    _run_in(python, project, ["-m", "bench", *arguments], PYTHONPATH=str(project.root / "tests"))


def _pytest(project: Project, suite: str) -> list[str]:
    # As `testpaths`, the suite gives way to any file that the user names.
    cache = project.work / "tools/pytest" / suite
    return ["-m", "pytest", "-o", f"testpaths={suite}", "-o", f"cache_dir={cache}"]


def _run_in(python: Interpreter, project: Project, arguments: Sequence[str], **env: str) -> None:
    env = _environment(project) | python.activated | env
    process.run([python.executable, *arguments], cwd=project.root, env=env)


def _environment(project: Project) -> dict[str, str]:
    """Keep the tools' caches out of the checkout, and offline runs off the model hub."""
    tools = project.work / "tools"
    env = {
        "HYPOTHESIS_STORAGE_DIRECTORY": str(tools / "hypothesis"),
        "MYPY_CACHE_DIR": str(tools / "mypy"),
        "RUFF_CACHE_DIR": str(tools / "ruff"),
    }
    if project.offline:
        env["HF_HUB_OFFLINE"] = "1"
    return env
