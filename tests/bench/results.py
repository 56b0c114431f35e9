"""The figures of one run. As JSON they are these classes' fields, under a format version."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field

from bench.plan import DTR_KINDS, Contender, Kind

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Spread:
    """The median of some measurements, and their quartiles."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        low, median, high = statistics.quantiles(values, method="inclusive")
        return cls(median, low, high)

    @classmethod
    def of_ratios(cls, times: list[float], reference: list[float]) -> "Spread":
        """Each round is compared with itself, which cancels the machine's slow drift."""
        return cls.of([ours / theirs for ours, theirs in zip(times, reference, strict=True)])


@dataclass
class Entry:
    """One contender on one model. Bytes are those that a step adds, gradients included.

    `peak_bytes` is the memory that the process takes: resident on the CPU, reserved on CUDA.
    `tensor_bytes` is the peak of what is allocated, which on the CPU is taken only for the
    contenders from which budgets derive. On CUDA, they add to `idle_bytes` and `idle_tensor_bytes`,
    and `driver_calls` counts the `cudaMalloc`s and `cudaFree`s of the timed steps.
    """

    contender: Contender
    budget_bytes: int | None = None
    error: str | None = None
    first_step_seconds: float = 0.0
    peak_bytes: int = 0
    tensor_bytes: int | None = None
    idle_bytes: int = 0
    idle_tensor_bytes: int = 0
    retained_bytes: int = 0
    gradient_bytes: int = 0
    gradient_digest: str = ""
    gradient_norm: float = 0.0
    driver_calls: int = 0
    seconds: list[float] = field(default_factory=list)
    replayed_shares: list[float] = field(default_factory=list)
    replays: list[int] = field(default_factory=list)
    predicted_slowdown: float | None = None

    def time_against(self, other: "Entry") -> Spread:
        return Spread.of_ratios(self.seconds, other.seconds)


@dataclass
class Race:
    """All contenders on one model. The first entry is stock."""

    name: str
    sizes: dict
    entries: list[Entry] = field(default_factory=list)

    @property
    def stock(self) -> Entry:
        return self.entries[0]

    @property
    def finishers(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.error]

    def find(self, kind: Kind, share: float | None = None) -> Entry | None:
        """The first such entry."""
        entries = (
            e for e in self.entries if (e.contender.kind, e.contender.share) == (kind, share)
        )
        return next(entries, None)

    def rival_of(self, entry: Entry) -> Entry:
        return next(e for e in self.entries if e.contender == entry.contender.rival)

    def without_budget(self, entry: Entry) -> Entry | None:
        """Of DTR on a compiled model: the same compiled model, if that has run."""
        own = entry.contender
        if not own.compiled or own.chunked or own.kind not in DTR_KINDS:
            return None
        return next((e for e in self.finishers if e.contender == own.without_budget), None)

    def bytes_at(self, share: float) -> int:
        """The gradients, plus this share of all else that a stock step allocates."""
        gradients = self.stock.gradient_bytes
        return gradients + int(share * (self.stock.tensor_bytes - gradients))

    def share_of(self, size: int) -> float:
        """The inverse of `bytes_at`."""
        gradients = self.stock.gradient_bytes
        return (size - gradients) / (self.stock.tensor_bytes - gradients)


@dataclass
class Growth:
    """A chain of operators and one ten times as long. Each list has the short one first."""

    title: str
    managed: bool
    lengths: list[int]
    overhead_bytes: list[int]
    seconds: list[list[float]]


@dataclass
class Results:
    machine: dict
    stock_torch: str
    rounds: int
    races: list[Race] = field(default_factory=list)
    small_operator_seconds: dict[str, list[float]] = field(default_factory=dict)
    growth: list[Growth] = field(default_factory=list)
    instrument_seconds: dict[str, list[float]] = field(default_factory=dict)

    def to_json(self, verdicts: list) -> str:
        document = {
            "format_version": FORMAT_VERSION,
            **dataclasses.asdict(self),
            "targets": [dataclasses.asdict(verdict) for verdict in verdicts],
        }
        return json.dumps(document, indent=1) + "\n"
