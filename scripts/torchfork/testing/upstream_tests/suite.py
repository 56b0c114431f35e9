"""The upstream part of `test`."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from torchfork.build.route import Route
from torchfork.config.selections import Selection
from torchfork.testing import environment
from torchfork.testing.upstream_tests import report
from torchfork.testing.upstream_tests.runner import Job, Runner, Shard
from torchfork.testing.upstream_tests.verdicts import Verdict, judge
from torchfork.upstream.origin import Origin
from torchfork.util.errors import ForkError, SuiteError
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log
from torchfork.util.machine import job_count

_DATABASES = "test_databases.py"


@dataclass(frozen=True)
class Request:
    selection: Selection
    origin: Origin
    shard: Shard = Shard()
    needs_source: bool = False  # or else the wheel's databases will do if it cannot be had
    junit: Path | None = None


def run(route: Route, python: Interpreter, request: Request) -> None:
    """Run the selection in the wheel that `python` has. Raise if the stack breaks a test."""
    target, selection, shard = route.target, request.selection, request.shard
    source = _source(request)
    with tempfile.TemporaryDirectory(prefix="upstream-tests-", dir=target.folder) as name:
        # A copy, as the tests write beside themselves; and without upstream's torch/ next to it.
        folder = Path(name, "test")
        if source:
            shutil.copytree(source / "test", folder, symlinks=True)
            chosen = selection.files(folder)
            what = f"upstream's test/ from the {request.origin.kind} source"
        else:
            folder.mkdir()
            shutil.copy(target.project.root / "ci/upstream" / _DATABASES, folder)
            chosen = {_DATABASES: selection.databases_one_in}
            what = "only the databases that the wheel ships; --source fetches upstream's test/"
        part = f", shard {shard.number}/{shard.count}" if shard.count > 1 else ""
        title = f"Upstream's tests of {target.pin.name}, {selection.name}{part} ({what})"
        log.info("%s", title)

        runner = Runner(folder, selection.time_limit, job_count(activity="Testing"))
        results = runner.run(python, [Job(file, one_in, shard) for file, one_in in chosen.items()])
        verdicts = judge(results, runner, python, lambda: environment.with_baseline(route, python))

    suffix = f"-{shard.number}-of-{shard.count}" if shard.count > 1 else ""
    junit = request.junit or target.folder / f"upstream-{selection.name}{suffix}.xml"
    report.write_junit(junit, title, results, verdicts)
    log.info("%s\nThe details are in %s", report.summary(title, results, verdicts), junit)
    if broken := list(verdicts.values()).count(Verdict.STACK):
        raise SuiteError(f"the stack breaks {broken} of upstream's tests.")
    if not any(result.test != result.file for result in results.values()):
        raise SuiteError("none of upstream's tests was collected. Check the selection and --shard.")


def _source(request: Request) -> Path | None:
    origin = request.origin
    if request.needs_source or origin.is_at_hand:
        return origin.fetch()
    if origin.kind == "git":  # with its submodules, too much to download unasked
        return None
    try:
        return origin.fetch()
    except ForkError as error:
        log.warning("going on without upstream's test/: %s", error)
        return None
