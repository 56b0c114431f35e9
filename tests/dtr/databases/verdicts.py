"""How an entry of a database fared, and the table of them all."""

import enum
import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass, field


class Outcome(enum.IntEnum):
    """An entry gets the last of these that any of its samples met."""

    NOT_RUN = 0  # No sample that stock accepts on this device.
    VIEWS_ONLY = 1  # Exact, with nothing to replay: views, numbers and tensors without elements.
    REPLAYED = 2  # Exact, and every tensor of the result was evicted and computed again.
    KEPT = 3  # Exact, but some result stayed in memory.
    REFUSED = 4
    WRONG = 5

    @property
    def label(self):
        return self.name.lower().replace("_", " ")


COLUMNS = [*map(Outcome, (2, 1, 3, 4, 5, 0))]
UNREPEATABLE = "stock does not repeat some values, so only their geometry was compared"


@dataclass
class Verdict:
    database: str
    entry: str
    variant: str
    outcome: Outcome
    notes: list[str] = field(default_factory=list)
    samples: int = 0

    @classmethod
    def from_json(cls, fields):
        return cls(**{**fields, "outcome": Outcome(fields["outcome"])})

    def __str__(self):
        return "; ".join([f"{self.entry} ({self.variant}): {self.outcome.label}", *self.notes])


def outcome_of_entries(verdicts):
    """The worst outcome among the variants of each (database, entry)."""
    outcomes = defaultdict(lambda: Outcome.NOT_RUN)
    for verdict in verdicts:
        key = verdict.database, verdict.entry
        outcomes[key] = max(outcomes[key], verdict.outcome)
    return outcomes


def render(verdicts):
    """The counts as a Markdown table, then each reason with the entries that it applies to."""
    rows = [["", "entries", *(outcome.label for outcome in COLUMNS), "samples"], ["---"] * 9]
    for database in dict.fromkeys(verdict.database for verdict in verdicts):
        groups = {database: [verdict for verdict in verdicts if verdict.database == database]}
        for verdict in groups[database]:
            groups.setdefault(f"{database}, {verdict.variant}", []).append(verdict)
        for title, group in groups.items():
            counts = Counter(outcome_of_entries(group).values())
            samples = sum(verdict.samples for verdict in group)
            rows.append([title, counts.total(), *(counts[column] for column in COLUMNS), samples])
    lines = [
        "| " + " | ".join([f"{row[0]:22}", *map("{:>10}".format, row[1:]), ""]) for row in rows
    ]

    reasons = defaultdict(lambda: defaultdict(list))
    for verdict in verdicts:
        for note in verdict.notes:
            reasons[note][verdict.entry].append(verdict.variant)
    for note, entries in sorted(reasons.items()):
        names = ", ".join(f"{entry} ({', '.join(forms)})" for entry, forms in entries.items())
        lines += ["", note, textwrap.indent(textwrap.fill(names, 96), "    ")]
    return "\n".join(line.rstrip() for line in lines)
