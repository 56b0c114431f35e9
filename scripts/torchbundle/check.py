"""`check`: as much of the stages as fits the time, going on from the last call."""

import fcntl
import importlib.util
import math
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from torchbundle import BundleError
from torchbundle.benchmark import run_benchmark
from torchbundle.bundle import Bundle
from torchbundle.call import RESULTS_FILE, Call
from torchbundle.installation import install
from torchbundle.machine import NO_GPU, Machine
from torchbundle.results import Outcome, Result, Results
from torchbundle.stages import BENCHMARK, Stage
from torchbundle.stock import find_stock
from torchbundle.summary import Status, status, summary
from torchbundle.testing import run_tests

_CLOSING_SECONDS = 2  # to end the last process and write the summary
_NAMES_ON_SCREEN = 5


def check(
    bundle: Bundle,
    stages: Sequence[Stage],
    *,
    output: Path | None,
    seconds: float,
    test_seconds: float,
) -> Status:
    deadline = time.monotonic() + seconds - _CLOSING_SECONDS
    site = find_stock(bundle)
    if importlib.util.find_spec("pytest") is None:
        raise BundleError(f"check needs pytest, and {sys.executable} has none.")
    installation = install(bundle, site)
    machine = Machine.probe(installation, deadline)
    device = re.sub(r"\W+", "-", machine.name.lower())
    output = (output or Path(f"dtr-check-{bundle.id}-{device}")).absolute()

    with _locked(output):
        results = Results(bundle.id, bundle.version, machine).resumed(output / RESULTS_FILE)
        call = Call(installation, output, results, deadline, test_seconds)
        print(f"Checking PyTorch {bundle.version} on {machine.name}, into {output}", flush=True)
        call.save()
        # A test that has outlasted two calls goes last, so that the others ever get their turn.
        turns: list[tuple[Stage, float]] = [(stage, 1) for stage in stages]
        turns += [(stage, math.inf) for stage in stages if stage is not BENCHMARK]
        for stage, most_cut_offs in turns:
            if call.seconds_left > 0 and not results.is_finished(stage.name):
                _work_on(call, stage, most_cut_offs)
    print(f"\n{summary(results, names_each=_NAMES_ON_SCREEN)}The details are in {output}")
    return status(results)


def _work_on(call: Call, stage: Stage, most_cut_offs: float) -> None:
    if stage.needs_gpu and not call.results.machine.gpus:
        call.record(stage.name, Result(stage.name, Outcome.NOT_RUN, NO_GPU))
        call.enlist(stage, [])
        return
    print(stage.name, flush=True)
    if stage is BENCHMARK:
        run_benchmark(call)
    else:
        run_tests(call, stage, most_cut_offs=most_cut_offs)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        with suppress(OSError):  # some file systems of clusters have no locks
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BundleError(f"another check is writing to {folder}.") from None
        yield
