"""The pytest plugin in the process under test. It writes down each step before taking the next.

`testing` reads those events, and so knows which test it was if the process dies or hangs.
"""

import faulthandler
import importlib.util
import json
import os
import signal
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from torchbundle.results import Outcome

Report = pytest.CollectReport | pytest.TestReport


class Recorder:
    def __init__(self, events: Path, leave_out: set[str], unfit_marks: dict[str, str]) -> None:
        self._events = events
        self._leave_out = leave_out
        self._unfit_marks = unfit_marks
        self._missing: str | None = None  # the library for lack of which the test or file failed
        self._reports: list[pytest.TestReport] = []

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._start(collector.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._end(report)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._write(event="listed", tests=[item.nodeid for item in items])
        unfit = {
            item.nodeid: self._unfit_marks[mark.name]
            for item in items
            for mark in item.iter_markers()
            if mark.name in self._unfit_marks
        }
        for test, reason in unfit.items():
            self._write(event="end", test=test, outcome=Outcome.NOT_RUN, reason=reason, detail="")
        leave_out = self._leave_out | unfit.keys()
        items[:] = [item for item in items if item.nodeid not in leave_out]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        timeout = item.get_closest_marker("timeout")
        self._start(item.nodeid, timeout.args[0] if timeout and timeout.args else 0)
        yield
        # The first of set-up, call and tear-down to fail says most; a skip comes next.
        telling = min(self._reports, key=lambda report: (not report.failed, report.passed))
        self._end(telling)
        if telling.failed and (self._reports[-1].failed or _is_cuda_broken()):
            item.session.shouldstop = "the next test gets a fresh process"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Report) -> None:
        assert call.excinfo is not None
        self._missing = _missing_library(call.excinfo.value)

    def _start(self, test: str, asks_seconds: float = 0) -> None:
        self._missing = None
        self._reports.clear()
        self._write(event="start", test=test, asks_seconds=asks_seconds)

    def _end(self, report: Report) -> None:
        outcome, reason = self._judge(report)
        detail = report.longreprtext if outcome is Outcome.FAILED else ""
        self._write(event="end", test=report.nodeid, outcome=outcome, reason=reason, detail=detail)

    def _judge(self, report: Report) -> tuple[Outcome, str]:
        if report.passed:
            return Outcome.PASSED, ""
        if report.skipped and hasattr(report, "wasxfail"):
            return Outcome.KNOWN_GAP, report.wasxfail or "no cause is given"
        if isinstance(report.longrepr, tuple):
            return Outcome.NOT_RUN, report.longrepr[2].removeprefix("Skipped: ")
        if self._missing:
            return Outcome.NOT_RUN, f"{self._missing} is not installed"
        crash = getattr(report.longrepr, "reprcrash", None)
        message = crash.message if crash else report.longreprtext.rpartition("\n")[2]
        return Outcome.FAILED, message.partition("\n")[0][:200] or "no message"

    def _write(self, **event: object) -> None:
        with self._events.open("a") as file:
            print(json.dumps(event), file=file)


def _missing_library(error: BaseException | None) -> str | None:
    """Return the library that `error` comes from the lack of. One that is there is never named."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name:
            library = error.name.partition(".")[0]
            return None if library in sys.modules or importlib.util.find_spec(library) else library
        error = error.__cause__
    return None


def _is_cuda_broken() -> bool:
    """Whether a kernel has faulted, after which every CUDA call of the process fails."""
    cuda = sys.modules.get("torch.cuda")
    try:
        if cuda and cuda.is_initialized():
            cuda.synchronize()
    except RuntimeError:
        return True
    return False


if __name__ == "__main__":
    job = json.loads(Path(sys.argv.pop()).read_bytes())  # upstream's test tools parse sys.argv
    faulthandler.register(signal.SIGUSR1, file=os.dup(2))
    recorder = Recorder(Path(job["events"]), set(job["leave_out"]), job["unfit_marks"])
    sys.exit(pytest.main(job["arguments"], plugins=[recorder]))
