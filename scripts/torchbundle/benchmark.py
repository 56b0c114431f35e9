"""The stage that runs the GPU benchmark, which keeps its own results and resumes by itself."""

import time

from torchbundle.call import Call
from torchbundle.child import describe_exit, started
from torchbundle.results import CUT_OFF, Outcome, Result
from torchbundle.stages import BENCHMARK

_NAME = "python -m bench gpu"
_WORK_LEFT = 3  # its exit status when its time ran out, unless something had failed by then
_MARGIN_SECONDS = 3  # for it to start, and to write its report


def run_benchmark(call: Call) -> None:
    call.enlist(BENCHMARK, [_NAME])
    seconds = call.seconds_left - _MARGIN_SECONDS
    if seconds <= 0:
        return
    arguments = [
        *("-m", "bench", "gpu"),
        f"--output={call.output / BENCHMARK.name}",
        f"--minutes={seconds / 60:.4g}",
        f"--size={'real' if call.results.machine.has_real_gpu else 'tiny'}",
    ]
    began = time.monotonic()
    with started(call.installation, arguments, call.log(BENCHMARK)) as child:
        status = child.wait(call.deadline)
    took = time.monotonic() - began

    left = Result(BENCHMARK.name, Outcome.LEFT, CUT_OFF, seconds=took)
    if status is None or status == _WORK_LEFT:
        call.record(_NAME, left)
    elif status == 0:
        call.record(_NAME, Result(BENCHMARK.name, Outcome.PASSED, seconds=took))
    else:
        failed = Result(left.stage, Outcome.FAILED, describe_exit(status), child.last_words(), took)
        if took < seconds - _MARGIN_SECONDS:
            call.record(_NAME, failed)
        else:
            call.record(f"{_NAME}, before its time was over", failed)
            call.record(_NAME, left)
