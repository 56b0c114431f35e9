"""Checks on command lines that are written down in the workflows and the manual."""

import re
import shlex
from pathlib import Path

from torchfork.cli.main import parse

NOXFILE = (Path(__file__).parents[2] / "noxfile.py").read_text()
SESSIONS = {
    a or b for a, b in re.findall(r'@nox\.session(?:\(name="(\w+)"\))?\ndef (\w+)', NOXFILE)
}


def assert_is_taken(command):
    """Parse `nox -s ...` or `torchfork ...`, and return what would go on to pytest or the like."""
    program, *words = shlex.split(command)
    if program == "torchfork":
        return parse(words).rest
    end = words.index("--") if "--" in words else len(words)
    flag, *sessions = words[:end]
    assert (program, flag) == ("nox", "-s") and sessions and set(sessions) <= SESSIONS
    arguments = [*(f"--beside={session}" for session in sessions), *words[end + 1 :]]
    return [word for session in sessions for word in parse([session, *arguments]).rest]
