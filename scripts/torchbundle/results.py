"""What is known of each test so far. It is saved after every change, for the next call."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path

from torchbundle import BundleError
from torchbundle.machine import Machine

CUT_OFF = "it was running when the time was over"
_FORMAT = 1


class Outcome(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    KNOWN_GAP = "known gap"  # failed, as the test says it will
    NOT_RUN = "not run"
    LEFT = "left"


@dataclass
class Result:
    stage: str
    outcome: Outcome = Outcome.LEFT
    reason: str = ""  # one line
    detail: str = ""
    seconds: float = 0
    cut_offs: int = 0  # how many calls ran out of time in this test


@dataclass
class Results:
    bundle: str
    version: str
    machine: Machine
    listed: list[str] = field(default_factory=list)  # the stages whose tests are all in `tests`
    tests: dict[str, Result] = field(default_factory=dict)

    def resumed(self, path: Path) -> Results:
        """Return what an earlier call on the same bundle and machine left in `path`, if any."""
        if not path.exists():
            return self
        remedy = "Name another folder with --output, or delete that one."
        try:
            saved = json.loads(path.read_bytes())
            machine = Machine(**saved["machine"])
            if (saved["format"], saved["bundle"], machine) != (_FORMAT, self.bundle, self.machine):
                raise BundleError(
                    f"{path} is of bundle {saved['bundle']} on {machine.name}, and this is bundle "
                    f"{self.bundle} on {self.machine.name}. {remedy}"
                )
            tests = {
                test: Result(**result | {"outcome": Outcome(result["outcome"])})
                for test, result in saved["tests"].items()
            }
            return Results(self.bundle, self.version, machine, saved["listed"], tests)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise BundleError(f"{path} holds no results of check ({error!r}). {remedy}") from None

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=1)

    def of(self, stage: str) -> dict[str, Result]:
        return {test: result for test, result in self.tests.items() if result.stage == stage}

    def is_finished(self, stage: str) -> bool:
        outcomes = {result.outcome for result in self.of(stage).values()}
        return stage in self.listed and Outcome.LEFT not in outcomes
