"""Upstream's git as a history.

A whole clone takes gigabytes, so the copy in the cache is shallow. It has the commits that were
named, and as much of the line between two of them as has been asked for. The repository that it
is fetched from is only read.
"""

import hashlib
import re
from functools import partial

from packaging.version import Version

from torchfork.config.pins import Pin
from torchfork.config.project import Project
from torchfork.upstream import gitsource
from torchfork.upstream.history.model import History, Revision
from torchfork.util import files, process
from torchfork.util.errors import CommandError, SourceError

_NEWEST = "refs/newest"
_PATIENCE_SECONDS = 20  # for a host that neither answers nor refuses
# How long before a release its branch may have left the main line. If that is too short, it grows.
_BRANCH_SECONDS = 120 * 24 * 3600


class GitHistory(History):
    is_whole = True

    def __init__(self, project: Project, place: str) -> None:
        self._project = project
        self._is_local = bool(files.local(place))
        self.url: str = files.local(place) or place
        if project.offline and not self._is_local:
            raise SourceError(
                f"TORCHFORK_OFFLINE is set and {place} is no local path.\n"
                "Unset it, or name a local clone with --mirror."
            )
        self._names = _list_names(self.url)
        key = hashlib.sha256(self.url.encode()).hexdigest()[:16]
        self.repo = gitsource.open_store(project.cache / "history" / f"git-{key}")

    def resolve(self, name: str) -> Revision:
        pin = self._project.pins.find(name)
        commit = pin.commit if pin else self._look_up(name)
        with files.locked(self.repo.path):
            # Not `cat-file -e`: a killed fetch can leave a commit without what it refers to.
            if not self.repo.succeeds("rev-list", "--objects", "--quiet", commit, "--not", "--all"):
                self._fetch("--depth=1", f"{commit}:refs/fetched/{commit}")
        if pin:
            return Revision(pin.name, commit, lambda: (commit, pin))
        tags = [tag for tag in (name, f"v{name}") if tag in self._names]
        return self._revision(commit, next(filter(_release_of, tags), None))

    def newest(self) -> Revision:
        with files.locked(self.repo.path):
            # Without a depth, a fetch stops at what the last one brought.
            is_known = self.repo.succeeds("rev-parse", "--verify", _NEWEST)
            self._fetch("--update-shallow" if is_known else "--depth=1", f"+HEAD:{_NEWEST}")
            commit = self.repo.resolve(_NEWEST)
        return self._revision(commit)

    def between(self, old: Revision, new: Revision) -> list[Revision]:
        ends = (old.commit, new.commit)
        with files.locked(self.repo.path):
            dates = self.repo.text("show", "--no-patch", "--format=%ct", *ends).split()
            since, margin = min(map(int, dates)), _BRANCH_SECONDS
            while (line := self._line(*ends)) is None:
                if since == 1 or self._is_shallow_clone():
                    raise SourceError(
                        f"{self.url} has no line of commits between {old.label} and {new.label}. "
                        "If it is a shallow clone, run `git fetch --unshallow` in it."
                    )
                since, margin = max(1, since - margin), margin * 4
                wanted = [f"{commit}:refs/fetched/{commit}" for commit in ends]
                self._fetch(f"--shallow-since=@{since} +0000", *wanted)
        return [*map(self._revision, line[:-1]), new] if line else []

    def _line(self, old: str, new: str) -> list[str] | None:
        """Return the first parents in `old..new`, or None if the copy is too shallow to tell."""
        if not self.repo.succeeds("merge-base", old, new):
            return None
        line = self.repo.text("rev-list", "--first-parent", "--reverse", f"{old}..{new}").split()
        is_cut = line and not self.repo.succeeds("rev-parse", "--verify", f"{line[0]}^")
        return None if is_cut else line

    def _is_shallow_clone(self) -> bool:
        question = ["git", "-C", self.url, "rev-parse", "--is-shallow-repository"]
        return self._is_local and process.capture(question).strip() == "true"

    def _look_up(self, name: str) -> str:
        if commit := self._names.get(name) or self._names.get(f"v{name}"):
            return commit
        if re.fullmatch(r"[0-9a-fA-F]{40}", name):
            return name.lower()
        question = ["rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"]
        try:
            if self._is_local:
                return process.capture(["git", "-C", self.url, *question]).strip()
            return self.repo.text(*question)
        except CommandError:
            raise SourceError(
                f"'{name}' is no pin, and no tag, branch or commit of {self.url}. "
                "A commit that has not been fetched yet needs all of its 40 digits."
            ) from None

    def _fetch(self, option: str, *refspecs: str) -> None:
        remedy = "The same command goes on from here. --mirror names another copy of upstream."
        gitsource.fetch_into(self.repo, self.url, option, *refspecs, remedy=remedy)

    def _revision(self, commit: str, tag: str | None = None) -> Revision:
        pin = next((p for p in self._project.pins.by_name.values() if p.commit == commit), None)
        label = pin.name if pin else tag or commit[:10]
        return Revision(label, commit, partial(self._load, commit, label, pin))

    def _load(self, commit: str, label: str, pin: Pin | None) -> tuple[str, Pin]:
        if pin:
            return commit, pin
        if release := _release_of(label):
            return commit, Pin.of_wheel(release, commit)
        try:  # such as 2.17.0a0, which no range in series.yaml would take for 2.17
            release = Version(Version(self.repo.text("show", f"{commit}:version.txt")).base_version)
        except (CommandError, ValueError):
            release = self._project.pins.default.release
        return commit, Pin.model_construct(name=label, commit=commit, version=release)


def _release_of(tag: str) -> Version | None:
    return Version(tag) if re.fullmatch(r"v\d+\.\d+\.\d+", tag) else None


def _list_names(url: str) -> dict[str, str]:
    """Map the branches and tags at `url` to their commits."""
    command = ["git", "ls-remote", "--heads", "--tags", "--", url]
    try:
        listing = process.capture(
            ["timeout", "--foreground", str(_PATIENCE_SECONDS), *command],
            env={"GIT_TERMINAL_PROMPT": "0"},
        )
    except CommandError as error:
        raise SourceError(
            f"{url} does not answer as a git repository.\n{error}\n"
            "--mirror takes the path or the address of a clone of upstream."
        ) from None
    # The row of an annotated tag is followed by that of its commit, which ends in ^{}.
    rows = re.findall(r"(?m)^(\w+)\trefs/\w+/(.+?)(?:\^\{\})?$", listing)
    return {name: commit for commit, name in rows}
