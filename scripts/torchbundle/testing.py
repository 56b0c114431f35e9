"""A stage of tests, run by one pytest after another until none is left or the time is over."""

import json
import signal
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchbundle.call import Call
from torchbundle.child import Child, describe_exit, started
from torchbundle.results import CUT_OFF, Outcome, Result
from torchbundle.stages import Stage

_OPTIONS = (
    "--capture=sys",  # so that what C++ prints as it aborts gets to the log
    "--continue-on-collection-errors",
    "--tb=short",
    "--verbose",
    "-pno:cacheprovider",
    "-omarkers=timeout",
)
_ORDERLY_EXITS = (0, 1, 2, 5)  # all passed; some failed; stopped by the recorder; none was left
_POLL_SECONDS = 0.1
_IMPORT_SECONDS = 120  # a cold transformers on a network's disk is slow, and is no hang


@dataclass
class _Step:
    """What a pytest is busy with: a test, a file that it imports, or else its own start or end."""

    test: str | None = None
    asks_seconds: float = 0
    began: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began


def run_tests(call: Call, stage: Stage, *, most_cut_offs: float) -> None:
    """Run what is left of `stage`, but for tests that were cut off more often than that."""

    def put_off() -> set[str]:
        return {
            test
            for test, result in call.results.tests.items()
            if result.outcome is not Outcome.LEFT or result.cut_offs > most_cut_offs
        }

    def has_work() -> bool:
        is_listed = stage.name in call.results.listed
        return not is_listed or bool(call.results.of(stage.name).keys() - put_off())

    while call.seconds_left > 0 and has_work():
        before = put_off()
        files = [file for file in _files(call, stage) if file not in before]
        if files:
            _run_pytest(call, stage, files, leave_out=before)
        else:
            call.enlist(stage, [])
        if put_off() == before:
            break
    if stage.name in call.results.listed and not call.results.of(stage.name):
        call.record(stage.name, Result(stage.name, Outcome.FAILED, "the stage has no tests"))


def _files(call: Call, stage: Stage) -> list[str]:
    """Return the files to import: after the first time, only those that have tests left."""
    if stage.name in call.results.listed:
        tests = call.results.of(stage.name)
        left = (test for test, result in tests.items() if result.outcome is Outcome.LEFT)
        return list(dict.fromkeys(test.partition("::")[0] for test in left))
    suite = call.installation.suite
    return [str(path.relative_to(suite)) for path in stage.files(suite / "tests/dtr")]


def _run_pytest(call: Call, stage: Stage, files: list[str], leave_out: set[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="dtr-check-", ignore_cleanup_errors=True) as folder:
        events, job = Path(folder, "events"), Path(folder, "job")
        events.touch()
        selection = ["-m", "cuda or gpu or double"] if stage.needs_gpu else []
        order = {
            "arguments": [*_OPTIONS, f"--basetemp={folder}/tests", *selection, *files],
            "events": str(events),
            "leave_out": [*leave_out],
            "unfit_marks": call.results.machine.unfit_marks,
        }
        job.write_text(json.dumps(order))
        command = ["-m", "torchbundle.recorder", str(job)]
        with started(call.installation, command, call.log(stage)) as child:
            _supervise(call, stage, child, events)


def _supervise(call: Call, stage: Stage, child: Child, events: Path) -> None:
    step, has_listed = _Step(asks_seconds=_IMPORT_SECONDS), False

    def fail(reason: str) -> None:
        result = Result(stage.name, Outcome.FAILED, reason, child.last_words(), step.seconds)
        call.record(step.test or f"{stage.name}, outside any test", result)

    for event in _follow(events, child):
        if event is None:
            limit = max(call.test_seconds, step.asks_seconds)
            if step.seconds > limit:
                child.process.send_signal(signal.SIGUSR1)  # it prints where each thread is
                child.wait(min(call.deadline, time.monotonic() + 1))
                return fail(f"no end after {limit:.0f} s")
            if call.seconds_left <= 0:
                return _cut_off(call, step) if has_listed else None
        elif event["event"] == "start":
            step = _Step(event["test"], event["asks_seconds"] if has_listed else _IMPORT_SECONDS)
        elif event["event"] == "listed":
            call.enlist(stage, event["tests"])
            step, has_listed = _Step(), True
        else:
            outcome = Outcome(event["outcome"])
            result = Result(stage.name, outcome, event["reason"], event["detail"], step.seconds)
            call.record(event["test"], result)
            step = _Step(asks_seconds=_IMPORT_SECONDS)
    if step.test or not has_listed or child.process.returncode not in _ORDERLY_EXITS:
        fail(describe_exit(child.process.returncode))


def _cut_off(call: Call, step: _Step) -> None:
    if step.test:
        result = call.results.tests[step.test]
        result.cut_offs += 1
        result.reason, result.seconds = CUT_OFF, step.seconds
        call.record(step.test, result)


def _follow(events: Path, child: Child) -> Iterator[dict[str, Any] | None]:
    """Yield the recorder's events until its process ends, and None whenever there is no news."""
    with events.open("rb") as file:
        pending = b""
        while True:
            has_ended = child.wait(time.monotonic() + _POLL_SECONDS) is not None
            *lines, pending = (pending + file.read()).split(b"\n")
            yield from map(json.loads, lines)
            if has_ended:
                return
            yield None
