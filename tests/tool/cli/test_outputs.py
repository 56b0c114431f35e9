"""No command replaces a file that is not of the kind that it writes."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "config/format1"
NOTES = "# Notes\n\n| pin | why |\n"


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["matrix", "--markdown=notes.md"], "notes.md"),
        (["matrix", "--json=notes.json"], "notes.json"),
        (["test", "--only=upstream", "--junit=notes.xml"], "notes.xml"),
        (["track", "--output=notes.md"], "notes.md"),
        (["track", "--output=notes.md"], "notes.json"),
    ],
)
def test_another_kind_of_file_is_refused_before_any_work(fork, arguments, name):
    (fork.root / name).write_text(NOTES)
    output = fork.run(*arguments, base=False, status=1)
    assert f"{name} is there already" in output
    assert (fork.root / name).read_text() == NOTES


@pytest.mark.parametrize(
    ("arguments", "stored"),
    [
        (["matrix", "--markdown=old.md", "--json=old.json"], "matrix"),
        (["track", "--output=old.md"], "track-commits"),
    ],
)
def test_an_earlier_report_may_be_replaced(fork, arguments, stored):
    for suffix in (".md", ".json"):
        shutil.copy(STORED / f"{stored}{suffix}", fork.root / f"old{suffix}")
    output = fork.run(*arguments, "--pin=v9.9.9", base=False, status=1)
    assert "v9.9.9" in output and "is there already" not in output
