"""The steps of `track`. The report is written after each, since the next is slow and can fail."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torchfork.build.route import Route
from torchfork.tasks.track import commits, page
from torchfork.tasks.track.comparison import Comparison
from torchfork.tasks.track.github_api import GitHubApi
from torchfork.tasks.track.report import Report
from torchfork.tasks.track.survey import survey
from torchfork.tasks.track.trial import try_build
from torchfork.util import files


def track(
    comparison: Comparison,
    output: Path,
    route: Callable[[], Route] | None,
    github: GitHubApi | None,
) -> Report:
    """Write the report to `output`, with the JSON beside it. With `route`, try a build too."""

    def written(report: Report) -> Report:
        with files.locked(comparison.project.work / "track"):
            files.write(output, page.render(report).encode())
            files.write(output.with_suffix(".json"), report.to_json().encode())
        return report

    report = written(survey(comparison))
    if route:
        report = written(replace(report, build=try_build(route())))
    return written(commits.with_labels(report, github)) if github else report
