"""What `track` finds. The JSON file is a `Report`, field for field."""

import json
from dataclasses import asdict, dataclass

FORMAT = 1


@dataclass(frozen=True)
class Alarm:
    kind: str
    text: str  # always our own words
    names: tuple[str, ...] = ()  # what it is about, in upstream's words


@dataclass(frozen=True)
class End:
    label: str
    commit: str  # upstream's own


@dataclass(frozen=True)
class PatchRow:
    file: str
    fate: str
    trouble: tuple[str, ...]
    build_wiring: bool


@dataclass(frozen=True)
class FileRow:
    path: str
    use: str  # patched; included; or reached, through another header
    added: int  # lines
    deleted: int
    releases: tuple[str, ...]  # those that changed it, if the source is the wheels


@dataclass(frozen=True)
class CommitRow:
    commit: str
    subject: str
    pull_request: int | None
    breaking: bool
    files: tuple[str, ...]


@dataclass(frozen=True)
class OperatorRow:
    name: str
    change: str  # added, removed or changed
    schema: str
    old_schema: str | None  # if it changed
    gained: tuple[str, ...]  # arguments, results, tags and generated variants
    lost: tuple[str, ...]
    random: bool
    writes: tuple[str, ...]
    handling: str | None  # a value of runtime.Handling; None if the stack has no DTR runtime
    old_handling: str | None
    doubt: str | None  # why that handling may be wrong


@dataclass(frozen=True)
class Build:
    label: str  # of what was built
    outcome: str  # passed; rebase, build or test for the step that failed; or machine


@dataclass(frozen=True)
class Report:
    source: str  # git or wheels
    web: str | None  # upstream's OWNER/NAME on GitHub
    old: End
    new: End
    behind: int  # commits, or releases
    releases: tuple[str, ...]
    alarms: tuple[Alarm, ...]
    patches: tuple[PatchRow, ...]
    build: Build | None
    key: str | None  # the borrowed dispatch key, if it could be compared
    operators: tuple[OperatorRow, ...] | None  # None if they could not be compared
    watched_files: int
    files: tuple[FileRow, ...]
    commits: tuple[CommitRow, ...]  # newest first, after the backward-incompatible ones
    next_step: str | None  # the command that resolves the conflicts, or else that moves the pin
    labels_read: bool = False  # whether `breaking` knows of the labels on pull requests

    @property
    def needs_work(self) -> bool:
        conflicts = any(patch.fate == "conflicting" for patch in self.patches)
        return bool(self.alarms or conflicts or (self.build and self.build.outcome != "passed"))

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n"
