"""Finding the torchvision that goes with a release of torch."""

import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchfork.util import wheel
from torchfork.util.errors import CommandError
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log


def find_torchvision(torch: Version, python: Interpreter) -> Version | None:
    """Return the newest one on pip's index that accepts `torch`, and is of the same variant."""
    try:
        for version in reversed(python.offered("torchvision")):
            if version.local == torch.local:
                accepted = _accepted_torch(version, python)
                if accepted.contains(torch, prereleases=True):
                    return version
                if any(s.operator == "==" and _bound(s.version) < torch for s in accepted):
                    break  # and those before it are for still older ones
    except CommandError as error:
        log.warning("%s", str(error).splitlines()[-1])
    log.warning("pip has no torchvision for torch %s; the tests that need it will skip", torch)
    return None


def _bound(text: str) -> Version:
    return Version(text.removesuffix(".*"))


def _accepted_torch(version: Version, python: Interpreter) -> SpecifierSet:
    with tempfile.TemporaryDirectory() as folder:
        remedy = f"pip could not get torchvision {version}."
        python.download([f"torchvision==={version}"], Path(folder), remedy=remedy)
        needs = map(Requirement, wheel.requirements(next(Path(folder).glob("*.whl"))))
    return next((need.specifier for need in needs if need.name == "torch"), SpecifierSet())
