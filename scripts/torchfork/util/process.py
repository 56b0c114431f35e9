"""Subprocesses. Commands are argument lists; no shell ever reads them."""

import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from torchfork.util.errors import CommandError, ForkError
from torchfork.util.logger import log

Command = Sequence[str | Path]
# The environment in which `python -m` finds this package, from a checkout too.
OWN_MODULES = {"PYTHONPATH": str(Path(__file__).parents[2])}

_GRACE_SECONDS = 5


def quote(*words: str | Path) -> str:
    """Return a command as a user could paste it into a shell."""
    return shlex.join(map(str, words))


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    remedy: str = "",
    failure: type[ForkError] = CommandError,
    is_quiet: bool = False,
) -> str:
    """Echo and run a command whose output the user watches. `env` adds to the environment."""
    (log.debug if is_quiet else log.info)("+ %s", quote(*command))
    try:
        result = subprocess.run(
            command, cwd=cwd, env=_environment(env), capture_output=is_quiet, text=True, check=False
        )
    except OSError as error:
        raise failure(f"cannot run {command[0]}: {error.strerror}\n{remedy}".strip()) from None
    if result.returncode != 0:
        lines = [f"exit status {result.returncode} from {quote(*command)}", result.stderr, remedy]
        raise failure("\n".join(line.strip() for line in lines if line))
    return result.stdout or ""


def capture(command: Command, *, env: Mapping[str, str] | None = None, remedy: str = "") -> str:
    """Run a quick query and return what it printed."""
    return run(command, env=env, remedy=remedy, is_quiet=True)


@contextmanager
def started(
    command: Command, *, cwd: Path, env: Mapping[str, str], output: int | IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Yield a running command. It and all that it starts are ended with the block."""
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=_environment(env),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        try:
            yield child
        finally:
            # ninja gives each compiler a process group of its own, and passes SIGTERM on to them.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGTERM)
                child.wait(timeout=_GRACE_SECONDS)
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


def _environment(additions: Mapping[str, str] | None) -> dict[str, str]:
    # The path that finds this package must not leak into the interpreters it drives.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return {**inherited, **(additions or {})}
