"""The manual's links lead somewhere, and its commands are ones that the tool takes."""

import re
from pathlib import Path

import pytest
from commandline import assert_is_taken

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^):]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        yield (page.parent / name if name else page), anchor


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in links(page):
            assert target.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"


def test_every_page_is_linked_to():
    assert {target.resolve() for page in PAGES for target, _ in links(page)} >= set(PAGES[1:])


COMMANDS = {
    command.strip()
    for page in PAGES
    for block in re.findall(r"(?ms)^```\w*\n(.*?)^```", page.read_text())
    for command in re.findall(r"(?m)(?:^|&& )((?:nox -s|torchfork) [^#&>\n]+)", block)
}


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_the_tool_takes_the_command(command):
    assert_is_taken(command)
