"""Subprocesses. Commands are argument lists; no shell ever reads them."""

import logging
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchfork.errors import CommandError

log = logging.getLogger(__name__)

Command = Sequence[str | Path]


def quote(*words: str | Path) -> str:
    """Return a command as a user could paste it into a shell."""
    return shlex.join(map(str, words))


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    remedy: str = "",
) -> None:
    """Echo and run a command whose output the user watches. `env` adds to the environment."""
    log.info("+ %s", quote(*command))
    _execute(command, cwd=cwd, env=env, remedy=remedy, capture_output=False)


def capture(command: Command, *, remedy: str = "") -> str:
    """Run a quick query and return what it printed."""
    log.debug("+ %s", quote(*command))
    return _execute(command, cwd=None, env=None, remedy=remedy, capture_output=True)


def _execute(
    command: Command,
    *,
    cwd: Path | None,
    env: Mapping[str, str] | None,
    remedy: str,
    capture_output: bool,
) -> str:
    # The path that finds this package must not leak into the interpreters it drives.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        result = subprocess.run(
            command,
            cwd=cwd,
            env={**inherited, **(env or {})},
            capture_output=capture_output,
            text=True,
            check=False,
        )
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}\n{remedy}".strip()) from None
    if result.returncode != 0:
        lines = [f"exit status {result.returncode} from {quote(*command)}", result.stderr, remedy]
        raise CommandError("\n".join(line.strip() for line in lines if line))
    return result.stdout or ""
