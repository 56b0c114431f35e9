"""Runs one file of tests under pytest, and writes down each step before it takes the next.

This is a script for the Python under test, so it imports nothing of torchfork. `runner.py` writes
its job, and reads its events.
"""

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import pytest

_OPTIONS = (
    # Upstream's conftest.py serves its own CI, and works only with the pytest of its day.
    "--noconftest",
    f"--config-file={os.devnull}",
    "--rootdir=.",
    "--assert=plain",
    "--capture=sys",
    "--tb=native",
    "--quiet",
    "-pno:cacheprovider",
    # pytest would put its handlers on torch's loggers, where upstream's tests count them.
    "-pno:logging",
    "-pno:warnings",
    "-oxfail_strict=true",
)


class Recorder:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._only = None if job["only"] is None else set(job["only"])
        self._done = set(job["done"])
        self._reports: list[pytest.TestReport] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._write(event="uncollected", detail=report.longreprtext)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self._is_wanted(item.nodeid)]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._reports.clear()
        self._write(event="start", test=nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)  # one for each of set-up, subtests, call and tear-down

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        failed = [report for report in self._reports if report.failed]
        ran = any(report.when == "call" and report.passed for report in self._reports)
        self._write(
            event="end",
            test=nodeid,
            outcome="failed" if failed else "passed" if ran else "skipped",
            seconds=sum(report.duration for report in self._reports),
            detail=failed[0].longreprtext if failed else "",
        )

    def _is_wanted(self, test: str) -> bool:
        if test in self._done:
            return False
        if self._only is not None:
            return test in self._only
        # By name, so that every machine makes the same choice and a new test displaces no other.
        digest = int(hashlib.sha256(test.encode()).hexdigest(), 16)
        rest, lot = divmod(digest, self._job["one_in"])
        number, count = self._job["shard"]
        return bool(lot == 0 and rest % count == number - 1)

    def _write(self, **event: object) -> None:
        with open(self._job["events"], "a") as file:
            print(json.dumps(event), file=file)


if __name__ == "__main__":
    job = json.loads(Path(sys.argv.pop()).read_bytes())  # upstream's tests parse sys.argv
    sys.exit(pytest.main([*_OPTIONS, job["file"]], plugins=[Recorder(job)]))
