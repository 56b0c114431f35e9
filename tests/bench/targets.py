"""The project's targets, and whether a run meets them."""

from collections.abc import Iterator
from dataclasses import dataclass

from bench.plan import MODELS, Kind
from bench.results import Race, Results, Spread

_LARGE, _DYNAMIC = ("resnet50", "gpt2"), ("lstm", "treelstm")
# Title, models, contender, its share, whom its time is divided by, and the most that may give.
_TIME_TARGETS = [
    ("Wheel installed, DTR unused", MODELS, Kind.UNUSED, None, Kind.STOCK, 1.01),
    ("Budget never reached", _LARGE, Kind.UNREACHED, None, Kind.STOCK, 1.03),
    ("Half of the peak", _LARGE, Kind.BUDGET, 0.5, Kind.STOCK, 1.12),
    ("A quarter of the peak", _LARGE, Kind.BUDGET, 0.25, Kind.STOCK, 1.35),
    ("45% of the peak", _DYNAMIC, Kind.BUDGET, 0.45, Kind.STOCK, 1.35),
    (
        "Against per-block checkpoints, at their memory",
        MODELS,
        Kind.MATCHED,
        None,
        Kind.CHECKPOINT,
        1.0,
    ),
]
SMALL_OPERATOR = 2.0
OVER_BUDGET = 1.05
GROWTH = 12.0
INSTRUMENT = 1.05


@dataclass(frozen=True)
class Verdict:
    """A ratio and the most that it may be. Nothing is measured where the contender failed."""

    target: str
    subject: str
    limit: float
    measured: Spread | None
    met: bool
    within_noise: bool


def verdict(target: str, subject: str, limit: float, measured: Spread | float | None) -> Verdict:
    if measured is None:
        return Verdict(target, subject, limit, None, met=False, within_noise=False)
    if not isinstance(measured, Spread):
        measured = Spread(measured, measured, measured)
    noisy = measured.low <= limit < measured.high
    return Verdict(target, subject, limit, measured, measured.median <= limit, noisy)


def judge(results: Results) -> list[Verdict]:
    """A verdict on each target that the run covers."""
    return [*_times(results.races), *_budgets(results.races), *_overheads(results)]


def _times(races: list[Race]) -> Iterator[Verdict]:
    for title, models, kind, share, against, limit in _TIME_TARGETS:
        for race in races:
            if race.name in models and (entry := race.find(kind, share)):
                reference = race.find(against)
                ratio = None if entry.error or reference.error else entry.time_against(reference)
                yield verdict(title, MODELS[race.name].title, limit, ratio)


def _budgets(races: list[Race]) -> Iterator[Verdict]:
    for race in races:
        ratios = [e.peak_bytes / e.budget_bytes for e in race.finishers if e.budget_bytes]
        if ratios:
            title = "Peak over budget, at worst"
            yield verdict(title, MODELS[race.name].title, OVER_BUDGET, max(ratios))


def _overheads(results: Results) -> Iterator[Verdict]:
    if times := results.small_operator_seconds:
        ratio = Spread.of_ratios(times["budget"], times["stock"])
        yield verdict("One operator on 8 floats", "In a budget", SMALL_OPERATOR, ratio)
    if times := results.instrument_seconds:
        for name, title in (("log", "With the log on"), ("trace", "Recording a trace")):
            ratio = Spread.of_ratios(times[name], times["neither"])
            yield verdict(f"{title}, against without", "ResNet-50", INSTRUMENT, ratio)
    for chain in results.growth:
        if chain.managed:
            short, long = chain.seconds
            ratio = Spread.of_ratios(long, short)
            yield verdict("Ten times the operators: time", chain.title, GROWTH, ratio)
            small, large = chain.overhead_bytes
            yield verdict(
                "Ten times the operators: bookkeeping", chain.title, GROWTH, large / small
            )
