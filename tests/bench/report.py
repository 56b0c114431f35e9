"""A run's figures as Markdown."""

import statistics
from collections.abc import Iterable

from bench.plan import MODELS, Kind
from bench.results import Entry, Race, Results, Spread
from bench.targets import Verdict

_METHOD = """\
Measured on {processor} ({device}; threads: {threads}) with Python {python} and \
torch {torch}. Stock is {stock_torch}.

- A step is one forward and backward pass. Each contender has a process of its own. {turns} \
A ratio compares times of the same round; it is the median of {rounds}, with the quartiles in \
brackets. "Within noise" marks a target that lies between the quartiles.
- **Shares are of what a stock step allocates beyond weights and gradients.** The budget for a \
share is the gradients plus that share.
- Peak is what a step adds, gradients included, by {meter}. Kept is the memory that stays \
after the first step, such as kernels and caches, and is not part of the peak.
- Replayed is the time in replays as a share of the time in first runs, from the second step on.
"""
_TURNS = {
    "cpu": "All run at once on one core, which has them take turns every few milliseconds, and "
    "each counts its own CPU time. A round is an equal part of that run.",
    "cuda": "They take turns, once in each round.",
}
_METERS = {
    "cpu": "the kernel's peak resident size",
    "cuda": "`torch.cuda.max_memory_reserved`",
}
_CPU_CAVEATS = """\
- The resident size includes holes in the heap, so stock's own peak can be above 100%. \
Budgets do not count those holes: they derive from what stock and per-block checkpoints hold \
from torch's allocator.
- Inside a budget, host memory comes from DTR's page cache and not from malloc. Both keep freed \
pages between steps; the ratio to "never reached" leaves out any difference between the two.
"""


def markdown(results: Results, verdicts: list[Verdict]) -> str:
    device = results.machine["device"]
    method = _METHOD.format(
        **results.machine,
        stock_torch=results.stock_torch,
        rounds=results.rounds,
        meter=_METERS[device],
        turns=_TURNS[device],
    )
    sections = [
        method + (_CPU_CAVEATS if device == "cpu" else ""),
        _targets(verdicts),
        *map(_race, results.races),
        _small_operator(results),
        _growth(results),
    ]
    return "\n".join(filter(None, sections))


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    """Columns are padded, so that the text reads well as it is."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def spread(value: Spread, digits: int = 2) -> str:
    low, median, high = (f"{each:.{digits}f}" for each in (value.low, value.median, value.high))
    return f"{median} ({low}-{high})" if value.low != value.high else median


def mib(size: int | None) -> str:
    return "" if size is None else f"{size / 2**20:,.0f}"


def _targets(verdicts: list[Verdict]) -> str:
    rows = [
        [
            verdict.target,
            verdict.subject,
            f"{verdict.limit:.2f}",
            spread(verdict.measured) if verdict.measured else "failed",
            ("met" if verdict.met else "**missed**") + ", within noise" * verdict.within_noise,
        ]
        for verdict in verdicts
    ]
    header = ["Target", "On", "Ratio at most", "Measured", "Verdict"]
    return "## Targets\n\n" + table(header, rows) if rows else ""


def _race(race: Race) -> str:
    model = MODELS[race.name]
    sizes = ", ".join(f"{name} {value}" for name, value in race.sizes.items())
    header = [
        *("Contender", "Budget, MiB", "Peak, MiB", "Share", "Kept, MiB", "Seconds"),
        *("Time / stock", "Time / other", "Replayed", "Gradients as stock's"),
    ]
    notes = [
        f"{entry.contender.title} failed: {entry.error.splitlines()[0]}"
        for entry in race.entries
        if entry.error
    ]
    if not model.traceable:
        notes.append("torch.compile is left out: it would unroll the loop, for each length.")
    elif not any(e.contender.compiled or e.contender.kind is Kind.COMPILED for e in race.entries):
        notes.append("torch.compile was not run; `--long` includes it.")
    return (
        f"## {model.title}\n\n{sizes.capitalize()}. A stock step allocates "
        f"{mib(race.stock.tensor_bytes)} MiB, of which {mib(race.stock.gradient_bytes)} MiB are "
        f"gradients.\n\n{table(header, (_entry(race, entry) for entry in race.finishers))}"
        + "".join(f"\n{note}\n" for note in notes)
    )


def _entry(race: Race, entry: Entry) -> list[str]:
    twin = race.without_budget(entry)
    return [
        entry.contender.title,
        mib(entry.budget_bytes),
        mib(entry.peak_bytes),
        f"{race.share_of(entry.peak_bytes):.0%}",
        mib(entry.retained_bytes),
        f"{statistics.median(entry.seconds):.3f}",
        spread(entry.time_against(race.stock)),
        _against_own_baseline(race, entry),
        f"{statistics.median(entry.replayed_shares):.0%}" if entry.replayed_shares else "",
        same_gradients(entry, race.stock) if not twin else _as_compiled(entry, twin),
    ]


def _as_compiled(entry: Entry, twin: Entry) -> str:
    same = same_gradients(entry, twin)
    return "as compiled" if same == "yes" else same


def same_gradients(entry: Entry, stock: Entry) -> str:
    if entry.gradient_digest:
        return "yes" if entry.gradient_digest == stock.gradient_digest else "no"
    return f"norm {entry.gradient_norm / stock.gradient_norm:.4f}" if stock.gradient_norm else ""


def _against_own_baseline(race: Race, entry: Entry) -> str:
    """What saving memory costs, apart from whatever else the same tool gains or loses."""
    if entry.contender.kind is Kind.COMPILED and entry.contender.share < 1:
        baseline, title = race.find(Kind.COMPILED, 1.0), "compiled stock"
    elif entry.contender.rival:
        baseline, title = race.rival_of(entry), "theirs"
    elif entry.contender.is_plain_budget:
        baseline, title = race.find(Kind.UNREACHED), "never reached"
    else:
        baseline, title = race.without_budget(entry), "no budget"
    if baseline is None or baseline is entry or baseline.error:
        return ""
    return f"{spread(entry.time_against(baseline))} of {title}"


def _small_operator(results: Results) -> str:
    if not (times := results.small_operator_seconds):
        return ""
    titles = {"stock": "Stock", "unused": "Wheel installed, DTR unused", "budget": "In a budget"}
    rows = [
        [
            title,
            f"{statistics.median(times[name]) * 1e6:.2f}",
            spread(Spread.of_ratios(times[name], times["stock"])),
        ]
        for name, title in titles.items()
    ]
    header = ["`x + x`", "Microseconds", "Time / stock"]
    return "## One operator on 8 floats\n\n" + table(header, rows)


def _growth(results: Results) -> str:
    if not results.growth:
        return ""
    rows = [
        [chain.title, f"{length:,}", f"{statistics.median(seconds):.3f}", f"{overhead / 2**20:.1f}"]
        for chain in results.growth
        for length, seconds, overhead in zip(
            chain.lengths, chain.seconds, chain.overhead_bytes, strict=True
        )
    ]
    return (
        "## Ten times the operators\n\nForward and backward through a chain of `sin` on 1 KiB "
        "tensors. Bookkeeping is the peak resident memory that is not tensor data, autograd's own "
        "graph included.\n\n" + table(["Contender", "Links", "Seconds", "Bookkeeping, MiB"], rows)
    )
