"""Running upstream's build: all of its output goes to a log, and the user sees what matters."""

import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from torchfork.util import process
from torchfork.util.errors import BuildError

NINJA_STATUS = "[%f/%t] "
_STEP = re.compile(rb"\[(\d+)/(\d+)\] ")
_FAILURE = re.compile(r"FAILED: |CMake Error")
_ERROR = re.compile(r"\berror\b[^:\s]*( #\S+)?\s*:|undefined reference|: fatal|fatal\s+:|Killed")
_EXCERPT_LINES = 15


def run(command: process.Command, *, cwd: Path, env: Mapping[str, str], log_file: Path) -> None:
    """Run a build, showing ninja's steps and the time left. Raise with the first error."""
    with (
        log_file.open("wb", buffering=0) as log,
        process.started(command, cwd=cwd, env=env, output=subprocess.PIPE) as child,
        tqdm(
            desc="Configuring",
            bar_format="{desc}",
            mininterval=1 if sys.stderr.isatty() else 60,
            miniters=1,
            smoothing=0.05,  # steps take from no time to many minutes, so look far back
        ) as bar,
    ):
        assert child.stdout is not None
        for line in child.stdout:
            log.write(line)
            if step := _STEP.match(line):
                if bar.total is None:
                    bar.reset()
                    bar.bar_format = "{n}/{total} steps, {elapsed} so far, about {remaining} left"
                bar.total = int(step[2])
                bar.update(int(step[1]) - bar.n)
        status = child.wait()
    if status != 0:
        raise BuildError(
            f"the build failed:\n{first_error(log_file.read_text(errors='replace'))}\n"
            f"The whole log is {log_file}. The same command goes on from here."
        )


def first_error(log: str) -> str:
    """Return the lines of `log` that say what went wrong first, or else its last lines."""
    lines = log.splitlines()
    start = next((n for n, line in enumerate(lines) if _FAILURE.match(line)), None)
    if start is None:
        excerpt = lines[-_EXCERPT_LINES:]
    elif lines[start].startswith("CMake Error"):
        excerpt = lines[start : start + _EXCERPT_LINES]
    else:
        output = []
        for line in lines[start + 2 :]:  # ninja's second line is the command
            if _STEP.match(line.encode()) or line.startswith("ninja: "):
                break
            output.append(line)
        first = next((n for n, line in enumerate(output) if _ERROR.search(line)), 0)
        excerpt = [lines[start], *output[first : first + _EXCERPT_LINES]]
    if any("Killed" in line for line in excerpt):
        excerpt.append("A killed compiler is most often out of memory: lower MAX_JOBS.")
    return "\n".join(f"  {line}" for line in excerpt)
