"""One call of `check`: its time, and the folder that its results go to."""

import time
from dataclasses import dataclass
from pathlib import Path

from torchbundle.installation import Installation
from torchbundle.results import Outcome, Result, Results
from torchbundle.stages import Stage
from torchbundle.summary import summary

RESULTS_FILE = "results.json"


@dataclass(frozen=True)
class Call:
    installation: Installation
    output: Path
    results: Results
    deadline: float  # on the monotonic clock
    test_seconds: float

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def log(self, stage: Stage) -> Path:
        return self.output / f"{stage.name}.log"

    def enlist(self, stage: Stage, tests: list[str]) -> None:
        """Note all the tests that `stage` has."""
        for test in tests:
            self.results.tests.setdefault(test, Result(stage.name))
        if stage.name not in self.results.listed:
            self.results.listed.append(stage.name)
        self.save()

    def record(self, test: str, result: Result) -> None:
        self.results.tests[test] = result
        self.save()
        if result.outcome is not Outcome.NOT_RUN:
            print(f"  {result.outcome.value:<9} {test} ({result.seconds:.0f} s)", flush=True)

    def save(self) -> None:
        texts = {RESULTS_FILE: self.results.to_json(), "summary.txt": summary(self.results)}
        for name, text in texts.items():
            partial = self.output / f".{name}.partial"
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")
            partial.replace(self.output / name)
