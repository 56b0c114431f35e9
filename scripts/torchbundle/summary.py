"""The results as text, and as an exit status."""

from collections import Counter, defaultdict
from enum import IntEnum

from torchbundle.results import Outcome, Results
from torchbundle.stages import BENCHMARK, STAGES


class Status(IntEnum):
    PASSED = 0
    FAILED = 1
    REFUSED = 2
    UNFINISHED = 3
    NO_GPU = 4


def status(results: Results) -> Status:
    if any(result.outcome is Outcome.FAILED for result in results.tests.values()):
        return Status.FAILED
    if not _is_finished(results):
        return Status.UNFINISHED
    return Status.PASSED if results.machine.has_real_gpu else Status.NO_GPU


def summary(results: Results, *, names_each: int | None = None) -> str:
    """Return the summary, which names up to `names_each` of the tests that share a reason."""
    parts = [
        [f"PyTorch {results.version} (bundle {results.bundle}) on {results.machine.name}"],
        _table(results),
        _reasons(results, Outcome.NOT_RUN, "Not run", names_each),
        _reasons(results, Outcome.KNOWN_GAP, "Known gap", names_each),
        _reasons(results, Outcome.LEFT, "Left", names_each),
        _reasons(results, Outcome.FAILED, "FAILED", names_each),
        _verdict(results),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def _is_finished(results: Results) -> bool:
    return all(results.is_finished(stage.name) for stage in STAGES)


def _table(results: Results) -> list[str]:
    rows = [["", *(outcome.value for outcome in Outcome)]]
    for stage in STAGES:
        counts = Counter(result.outcome for result in results.of(stage.name).values())
        cells = {outcome: str(counts[outcome]) for outcome in Outcome}
        if stage.name not in results.listed:
            cells[Outcome.LEFT] = "all"
        rows.append([stage.name, *cells.values()])
    return [name.ljust(10) + "".join(cell.rjust(11) for cell in cells) for name, *cells in rows]


def _reasons(results: Results, outcome: Outcome, title: str, limit: int | None) -> list[str]:
    by_reason = defaultdict(list)
    for test, result in results.tests.items():
        if result.outcome is outcome and result.reason:
            by_reason[result.reason].append(test)
    lines = []
    for reason, tests in by_reason.items():
        lines += [f"{title}: {reason}", *(f"  {test}" for test in tests[:limit])]
        if limit is not None and len(tests) > limit:
            lines.append(f"  and {len(tests) - limit} more")
    return lines


def _verdict(results: Results) -> list[str]:
    counts = Counter(result.outcome for result in results.tests.values())
    shown = (Outcome.PASSED, Outcome.FAILED, Outcome.NOT_RUN)
    tally = ", ".join(f"{counts[outcome]} {outcome.value}" for outcome in shown)
    word = {Status.PASSED: "Passed", Status.FAILED: "FAILED", Status.UNFINISHED: "Unfinished"}
    machine = results.machine
    lines = [f"{word.get(status(results), 'Nothing failed')} on {machine.name}: {tally}."]
    if machine.gpus and BENCHMARK.name in results.listed:
        lines.append("The benchmark passes if it runs. benchmark/gpu.md says which targets it met.")
    if machine.is_double:
        lines.append("The double is not a GPU: it computes no values, and its times mean nothing.")
    elif not machine.gpus:
        lines.append("torch sees no GPU here, so nothing of CUDA was checked.")
    if not _is_finished(results):
        lines.append("Some of the work is left. Call check again to go on with it.")
    return lines
