"""nox hands the same options to every session of a run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

NOXFILE = Path(__file__).parents[3] / "noxfile.py"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (
            ["-s", "rebase", "build", "test", "--", "--only=dtr", "--full"],
            0,
            "Session test was successful",
        ),
        (["--", "--selection=core"], 0, "Session test was successful"),
        (["-s", "rebase", "build", "--", "--full"], 1, "unrecognized arguments: --full"),
    ],
)
def test_an_option_must_be_meant_for_one_of_them(tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    monkeypatch.setenv("TORCHFORK_WORK", str(tmp_path))
    command = [sys.executable, "-m", "nox", "--no-venv", "-f", NOXFILE, *arguments]
    result = subprocess.run(
        [*command, "--route=source", "--dry-run"], capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr
    assert words in result.stdout + result.stderr
    assert result.stdout.count("# Fetch ") == (0 if status else 3)
