"""Running test files in worker processes, so that a crash or a hang costs one test."""

import json
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from typing_extensions import Self

from torchfork.util import process
from torchfork.util.errors import ConfigError
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log

_WORKER = "torchfork_worker.py"
_COLLECTION_SECONDS = 900  # some files make a hundred thousand tests as they are imported
_POLL_SECONDS = 0.1
_ORDERLY_EXITS = (0, 1, 5)  # pytest's for: all passed, some failed, none collected
_ENVIRONMENT = {
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "PYTEST_ADDOPTS": "",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # or each worker would compile all of torch again
    "PYTHONHASHSEED": "0",
}


@dataclass(frozen=True)
class Result:
    test: str  # pytest's id; or just the file, for a failure outside any test
    outcome: str  # passed, skipped or failed
    seconds: float = 0
    detail: str = ""

    @property
    def file(self) -> str:
        return self.test.partition("::")[0]

    @property
    def failed(self) -> bool:
        return self.outcome == "failed"


@dataclass(frozen=True)
class Shard:
    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ConfigError(f"--shard takes K/N with K from 1 to N, such as 2/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Job:
    file: str
    one_in: int = 1
    shard: Shard = Shard()
    only: Sequence[str] | None = None


@dataclass(frozen=True)
class Runner:
    folder: Path  # holds the tests, and may be written to
    time_limit: int
    workers: int
    _stop: threading.Event = field(default_factory=threading.Event)

    def run(self, python: Interpreter, jobs: Sequence[Job]) -> dict[str, Result]:
        # From there, the worker has upstream's test helpers on its path, and none of our modules.
        shutil.copyfile(Path(__file__).with_name("worker.py"), self.folder / _WORKER)
        with ThreadPoolExecutor(self.workers) as pool:
            try:
                batches = list(pool.map(lambda job: self._run_file(python, job), jobs))
            except BaseException:
                self._stop.set()
                raise
        return {result.test: result for batch in batches for result in batch}

    def rerun(self, python: Interpreter, tests: Collection[str]) -> dict[str, Result]:
        """Run just `tests`. One that does not exist in this torch has no result."""
        by_file: dict[str, list[str]] = {}
        for test in tests:
            by_file.setdefault(test.partition("::")[0], []).append(test)
        results = self.run(python, [Job(file, only=only) for file, only in by_file.items()])
        return {file: Result(file, "passed") for file in by_file if file in tests} | results

    def _run_file(self, python: Interpreter, job: Job) -> list[Result]:
        began = time.monotonic()
        results: list[Result] = []
        while not self._stop.is_set():
            done, casualty = self._run_worker(python, job, [result.test for result in results])
            results += [*done, casualty] if casualty else done
            if casualty is None or casualty.test == job.file:
                break
        log.info(
            "  %s: %d run, %d failed, %.0f s",
            job.file,
            len(results),
            sum(result.failed for result in results),
            time.monotonic() - began,
        )
        return results

    def _run_worker(
        self, python: Interpreter, job: Job, done: Sequence[str]
    ) -> tuple[list[Result], Result | None]:
        """Return what one worker finished, and what ended it if it did not get to the end."""
        with tempfile.TemporaryDirectory(prefix="torchfork-", ignore_cleanup_errors=True) as name:
            events, output, order = (Path(name, file) for file in ("events", "output", "job"))
            events.touch()
            shard = [job.shard.number, job.shard.count]
            order.write_text(
                json.dumps(vars(job) | {"shard": shard, "done": done, "events": str(events)})
            )
            command: process.Command = [python.executable, _WORKER, order]
            # What one torch compiled and cached must not decide a test of the other.
            caches = dict.fromkeys(("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR"), name)
            env = _ENVIRONMENT | caches | python.activated
            results, current, began, limit = [], job.file, time.monotonic(), _COLLECTION_SECONDS
            uncollected = ""
            with (
                output.open("wb") as sink,
                process.started(command, cwd=self.folder, env=env, output=sink) as child,
            ):
                for event in _follow(events, child):
                    if event is None:
                        if self._stop.is_set() or time.monotonic() - began > limit:
                            break
                    elif (kind := event.pop("event")) == "start":
                        current, began, limit = event["test"], time.monotonic(), self.time_limit
                    elif kind == "end":
                        results.append(Result(**event))
                        current, began, limit = job.file, time.monotonic(), _COLLECTION_SECONDS
                    else:
                        uncollected = event["detail"]
                status = child.poll()

            if uncollected:
                return results, Result(job.file, "failed", detail=uncollected)
            if status in _ORDERLY_EXITS and current == job.file:
                return results, None
            cause = f"stopped after {limit} s" if status is None else f"died with status {status}"
            last_words = output.read_bytes()[-4000:].decode(errors="replace")
            detail = f"{last_words}\nThe process {cause}"
            return results, Result(current, "failed", time.monotonic() - began, detail)


def _follow(events: Path, child: subprocess.Popen[bytes]) -> Iterator[dict[str, Any] | None]:
    """Yield the worker's events until it exits, and None each time that there is no news."""
    with events.open("rb") as file:
        pending = b""
        while True:
            has_exited = child.poll() is not None
            *lines, pending = (pending + file.read()).split(b"\n")
            yield from map(json.loads, lines)
            if has_exited:
                return
            yield None
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=_POLL_SECONDS)
