"""The project's targets, and whether a run meets them."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from bench.plan import MODELS, Kind
from bench.results import Race, Results, Spread

_LARGE = ("resnet50", "gpt2")
_HALF, _QUARTER = "Half, against never reached", "A quarter, against never reached"
# Title, models, contender, its share, whom its time is divided by, and the most that may give.
_TIME_TARGETS = [
    ("Wheel installed, DTR unused", MODELS, Kind.UNUSED, None, Kind.STOCK, 1.01),
    ("Budget never reached", _LARGE, Kind.UNREACHED, None, Kind.STOCK, 1.03),
    ("No number, and the step fits", ["gpt2"], Kind.NO_NUMBER, None, Kind.STOCK, 1.02),
    (_HALF, _LARGE, Kind.BUDGET, 0.5, Kind.UNREACHED, 1.08),
    (_HALF, ["unet"], Kind.BUDGET, 0.5, Kind.UNREACHED, 1.15),
    (_QUARTER, ["resnet50"], Kind.BUDGET, 0.25, Kind.UNREACHED, 1.18),
    (_QUARTER, ["gpt2"], Kind.BUDGET, 0.25, Kind.UNREACHED, 1.25),
    ("45%, against stock", ["lstm", "treelstm"], Kind.BUDGET, 0.45, Kind.STOCK, 1.35),
]
_AGAINST_RIVALS = {Kind.CHECKPOINT: 0.9, Kind.COMPILED: 1.0}
PREDICTION = 1.05
BEYOND_REPLAYS = 0.05
SMALL_OPERATOR = 1.5
OVER_BUDGET = 1.02
GROWTH = 11.0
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
    races = results.races
    return [
        *_times(races),
        *_rivals(races),
        *_predictions(races),
        *_unexplained(races),
        *_budgets(races),
        *_overheads(results),
    ]


def _times(races: list[Race]) -> Iterator[Verdict]:
    for title, models, kind, share, against, limit in _TIME_TARGETS:
        for race in races:
            entry, reference = race.find(kind, share), race.find(against)
            if race.name in models and entry and reference:
                ratio = None if entry.error or reference.error else entry.time_against(reference)
                yield verdict(title, MODELS[race.name].title, limit, ratio)


def _rivals(races: list[Race]) -> Iterator[Verdict]:
    for race in races:
        for entry in race.entries:
            rival = entry.contender.rival
            if rival and rival.kind in _AGAINST_RIVALS:
                ratio = None if entry.error else entry.time_against(race.rival_of(entry))
                title, limit = f"Against {rival.title.lower()}", _AGAINST_RIVALS[rival.kind]
                title += ", beside it" * (entry.contender.saving < 1)
                yield verdict(title, MODELS[race.name].title, limit, ratio)


def _predictions(races: list[Race]) -> Iterator[Verdict]:
    for race in races:
        ratios = [
            entry.predicted_slowdown / entry.time_against(race.find(Kind.UNREACHED)).median
            for entry in race.finishers
            if entry.predicted_slowdown
        ]
        if ratios:
            worst = max(max(ratios), 1 / min(ratios))
            title = "Predicted and measured time, at worst"
            yield verdict(title, MODELS[race.name].title, PREDICTION, worst)


def _unexplained(races: list[Race]) -> Iterator[Verdict]:
    for race in races:
        unreached = race.find(Kind.UNREACHED)
        beyond = [
            entry.time_against(unreached).median - 1 - statistics.median(entry.replayed_shares)
            for entry in race.finishers
            if entry.contender.is_plain_budget and unreached in race.finishers
        ]
        if beyond:
            title = "Time beyond replays, at worst"
            yield verdict(title, MODELS[race.name].title, BEYOND_REPLAYS, max(beyond))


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
