"""The report as Markdown: the verdict first, and what needs no action folded away.

It holds no date and nothing of this machine, so that the same facts give the same bytes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from torchfork.tasks.track.report import CommitRow, FileRow, OperatorRow, PatchRow, Report
from torchfork.util.markdown import blocks, bullets, code, codes, count, folded, table

_FATES = {  # the worst first
    "conflicting": "**conflicting**",
    "absorbed": "absorbed: upstream has it now",
    "merged": "merged three-way",
    "unchecked": "unchecked",
    "clean": "clean",
}
_OUTCOMES = {
    "passed": "compiles and passes the DTR suite on {}",
    "rebase": "**the stack does not apply** to {}",
    "build": "**does not compile** on {}",
    "test": "compiles on {}, but **fails the DTR suite**",
    "machine": "**no verdict** on {}: this machine could not fetch, build or install it",
}
_HANDLINGS = {
    "replayed": "replays it",
    "racing": "replays it, or keeps its results where threads race",
    "kept": "runs it once, and keeps its results",
    "query": "restores its arguments; it makes no tensor",
    "composite": "handles its parts",
    "view": "passes it by, as a view",
    "factory": "handles what fills it",
    "unseen": "passes it by, as it has no tensors",
}
_SHOWN_NAMES = 12


def render(report: Report, limit: int | None = None) -> str:
    """Return the page, with at most `limit` rows in each list."""
    sections = (_patches, _operators, _commits, _files)
    parts = [head(report, limit), *(blocks(section(report, limit)) for section in sections)]
    return blocks(parts) + "\n"


def render_within(report: Report, room: int) -> str:
    """Return as much of the page as fits in `room` bytes."""
    note = "\nThe lists are cut short to fit. `nox -s track` writes all of them.\n"
    page, limit = render(report), 512
    while len(page.encode()) > room and limit:
        limit = limit * 3 // 4
        page = render(report, limit) + note
    return page


def head(report: Report, limit: int | None = None) -> str:
    """Return the verdict, the summary and the alarms."""
    title = f"# Upstream {code(report.new.label)} against our {code(report.old.label)}"
    alarms = [f"{alarm.text}: {codes(alarm.names, _SHOWN_NAMES)}" for alarm in report.alarms]
    parts = [title, _verdict(report), bullets(list(_summary(report)), None)]
    return blocks([*parts, *(["## Alarms", bullets(alarms, limit)] if alarms else [])])


def _verdict(report: Report) -> str:
    if report.needs_work:
        conflicts = sum(patch.fate == "conflicting" for patch in report.patches)
        reasons = [
            count(len(report.alarms), "alarm") if report.alarms else "",
            count(conflicts, "conflict") if conflicts else "",
            "a build that did not pass"
            if report.build and report.build.outcome != "passed"
            else "",
        ]
        return f"**Needs a look:** {', '.join(filter(None, reasons))}."
    if not report.behind:
        return "**Up to date.**"
    step = f" To move: {code(report.next_step)}" if report.next_step else ""
    return f"**No alarm and no conflict.**{step}"


def _summary(report: Report) -> Iterator[str]:
    if report.source == "git":
        yield f"**Behind:** {count(report.behind, 'commit')}"
    else:
        names = f" ({codes(report.releases, _SHOWN_NAMES)})" if report.releases else ""
        yield f"**Behind:** {count(report.behind, 'release')}{names}"

    fates = Counter(patch.fate for patch in report.patches)
    yield f"**Patches:** {_tally(fates, list(_FATES))}"

    if report.build:
        yield f"**Build:** {_OUTCOMES[report.build.outcome].format(code(report.build.label))}"
    else:
        yield "**Build:** not tried; `--build` does"

    if report.key:
        is_changed = any(alarm.kind == "dispatch-key" for alarm in report.alarms)
        state = "**has changed**" if is_changed else "is as it was"
        yield f"**Dispatch key:** {code(report.key)}, which DTR borrows, {state}"

    if report.operators is None:
        yield "**Operators:** not compared"
    else:
        changes = Counter(row.change for row in report.operators)
        line = f"**Operators:** {_tally(changes, ['added', 'changed', 'removed'], 'no change')}"
        if added := [row for row in report.operators if row.change == "added"]:
            random, writing = sum(r.random for r in added), sum(bool(r.writes) for r in added)
            line += f"; of the new ones, {random} random and {writing} writing to an argument"
        yield line

    line = f"**Files that we depend on:** {len(report.files)} of {report.watched_files} changed"
    if report.commits:
        breaking = sum(row.breaking for row in report.commits)
        line += f", by {count(len(report.commits), 'commit')}; {breaking} backward-incompatible"
    yield line


def _tally(counts: Counter[str], order: Sequence[str], otherwise: str = "none") -> str:
    return ", ".join(f"{counts[word]} {word}" for word in order if counts[word]) or otherwise


def _patches(report: Report, limit: int | None) -> Iterator[str]:
    if not report.patches:
        return
    ordered = sorted(report.patches, key=lambda patch: list(_FATES).index(patch.fate))
    yield "## Patches"
    if rows := [[code(patch.file), _fate(patch)] for patch in ordered if patch.fate != "clean"]:
        yield table(["Patch", "Fate"], rows, limit)
    if clean := [patch.file for patch in ordered if patch.fate == "clean"]:
        yield f"Clean: {codes(clean, limit)}."
    if report.next_step and ordered[0].fate == "conflicting":
        yield f"To resolve: {code(report.next_step)}"


def _fate(patch: PatchRow) -> str:
    if not patch.trouble:
        return _FATES[patch.fate]
    names = codes(patch.trouble, _SHOWN_NAMES)
    if patch.fate == "conflicting":
        return f"{_FATES[patch.fate]} in {names}"
    need = ", which only a source build needs" if patch.build_wiring else ""
    return f"{_FATES[patch.fate]}: wheels lack {names}{need}"


def _operators(report: Report, limit: int | None) -> Iterator[str]:
    if not report.operators:
        return
    rows = sorted(report.operators, key=lambda row: (not row.doubt, not row.random))
    added = [row for row in rows if row.change == "added"]
    notable = [row for row in added if row.random or row.writes]
    yield "## Operators"
    if notable:
        cells = [[code(row.name), _effects(row), _handling(row)] for row in notable]
        yield table(["New, random or writing", "Effect", "DTR"], cells, limit)
    if changed := [row for row in rows if row.change == "changed"]:
        cells = [[code(row.name), _difference(row), _handling(row)] for row in changed]
        yield table(["Changed", "How", "DTR"], cells, limit)
    if removed := [row.name for row in rows if row.change == "removed"]:
        yield f"Removed: {codes(removed, limit)}."
    if cells := [[code(row.name), _handling(row)] for row in added if row not in notable]:
        title = f"New, and neither random nor writing: {len(cells)}"
        yield folded(title, table(["Operator", "DTR"], cells, limit))


def _effects(row: OperatorRow) -> str:
    effects = ["**random**" if row.random else "", row.writes and f"writes {codes(row.writes, 3)}"]
    return ", ".join(effect for effect in effects if effect)


def _difference(row: OperatorRow) -> str:
    sides = (("gains", row.gained), ("loses", row.lost))
    text = "; ".join(f"{verb} {codes(parts, 4)}" for verb, parts in sides if parts)
    return text or ("its arguments are rearranged" if row.old_schema else "has other kernels")


def _handling(row: OperatorRow) -> str:
    if row.doubt:
        return f"**may be wrong:** it {row.doubt}"
    text = _HANDLINGS.get(row.handling or "", "is not in this stack")
    if row.handling == "replayed" and row.random:
        text += " with the same numbers"
    return text if row.old_handling in (None, row.handling) else f"now {text}"


def _commits(report: Report, limit: int | None) -> Iterator[str]:
    if not report.commits:
        return
    breaking = [_commit(report, row) for row in report.commits if row.breaking]
    others = [_commit(report, row) for row in report.commits if not row.breaking]
    evidence = "message or labels" if report.labels_read else "message"
    yield "## Commits to files that we depend on"
    if breaking:
        yield f"**Backward-incompatible**, by their {evidence}:"
        # The other lists give way first.
        yield bullets(breaking, None if limit is None else 2 * limit)
    else:
        yield f"None is marked backward-incompatible in its {evidence}."
    if others:
        yield folded(f"{count(len(others), 'other')}, newest first", bullets(others, limit))


def _commit(report: Report, row: CommitRow) -> str:
    link = code(row.commit[:10])
    if report.web and row.pull_request:
        # Through this host, GitHub adds no "mentioned this" to upstream's pull request.
        address = f"https://redirect.github.com/{report.web}/pull/{row.pull_request}"
        link = f"[{code(f'#{row.pull_request}')}]({address})"
    elif report.web:
        link = f"[{link}](https://redirect.github.com/{report.web}/commit/{row.commit})"
    names = [path.rpartition("/")[2] for path in row.files]
    return f"{link} {code(row.subject)} in {codes(names, 3)}"


def _files(report: Report, limit: int | None) -> Iterator[str]:
    if not report.files:
        return
    heading = ["File", "Lines", *(["Changed in"] if report.releases else [])]

    def listing(*uses: str) -> list[list[str]]:
        return [_file(row)[: len(heading)] for row in report.files if row.use in uses]

    yield "## Files that we depend on"
    if patched := listing("patched"):
        yield table(["Patched by us", *heading[1:]], patched, limit)
    if included := listing("included"):
        title = f"Headers that the overlay includes: {len(included)}"
        yield folded(title, table(heading, included, limit))
    if reached := listing("reached"):
        title = f"Headers of other types that the overlay uses: {len(reached)}"
        yield folded(title, table(heading, reached, limit))


def _file(row: FileRow) -> list[str]:
    return [code(row.path), f"+{row.added} −{row.deleted}", codes(row.releases, _SHOWN_NAMES)]
