"""One worker for all contenders, under a deadline.

A process of its own would cost each contender seconds for a CUDA context, its kernels and a model.
On a GPU there is no heap to inherit, as the allocator's cache is emptied between turns.
"""

import itertools
import time
from dataclasses import dataclass

from bench.workers import Host, Worker, WorkerLost


class OutOfTime(Exception):
    """The deadline has passed."""


class Abandoned(Exception):
    """The worker was lost in an earlier call, and with it the jobs of the other contenders."""


class SharedHost:
    """Starts jobs as a `Host` does, but all in the same worker."""

    def __init__(self, host: Host, deadline: float, patience: float) -> None:
        self._host, self._deadline, self.patience = host, deadline, patience
        self._worker: Worker | None = None
        self._is_lost = False
        self._keys = itertools.count()

    def start(self, job: str, *arguments) -> "SharedWorker":
        key = next(self._keys)
        self.call("start", key, job, *arguments)
        return SharedWorker(self, key)

    def call(self, name: str, *arguments):
        if self._is_lost:
            raise Abandoned
        try:
            self._worker = self._worker or self._host.start("Company", timeout=self._timeout())
            return self._worker.call(name, *arguments, timeout=self._timeout())
        except WorkerLost:
            self._is_lost = True
            self._timeout()
            raise

    def _timeout(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return min(left, self.patience)

    def close(self) -> None:
        """End the worker. The next job gets a new one."""
        if self._worker:
            self._worker.close()
        self._worker, self._is_lost = None, False


@dataclass(frozen=True)
class SharedWorker:
    """One job of a `SharedHost`, to be used as a `Worker`."""

    host: SharedHost
    key: int

    def call(self, name: str, *arguments):
        return self.host.call("call", self.key, name, *arguments)

    def close(self) -> None:
        """The job stays until the host dismisses all of them."""
