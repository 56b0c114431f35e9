"""Whose fault a failing test is. Only differences from the baseline count."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from enum import Enum

from torchfork.testing.upstream_tests.runner import Result, Runner
from torchfork.util.interpreter import Interpreter
from torchfork.util.logger import log


class Verdict(Enum):
    STACK = "broken by the stack"
    UPSTREAM = "broken upstream"
    FLAKY = "flaky"


def judge(
    results: Mapping[str, Result],
    runner: Runner,
    python: Interpreter,
    baseline: Callable[[], AbstractContextManager[Interpreter]],
) -> dict[str, Verdict]:
    """Return a verdict for each failure. `baseline` is called only if one repeats."""

    def failing(where: str, interpreter: Interpreter, tests: Collection[str]) -> set[str]:
        if not tests:
            return set()
        log.info("Running %d again, %s", len(tests), where)
        again = runner.rerun(interpreter, tests)
        # A test that did not run has not passed, unless it is one that the stack brought with it.
        return {
            test
            for test in tests
            if (again[test].failed if test in again else interpreter is python)
        }

    failures = {test for test, result in results.items() if result.failed}
    verdicts = dict.fromkeys(sorted(failures), Verdict.FLAKY)
    if repeated := failing("with the stack", python, failures):
        with baseline() as stock:
            upstreams = failing("without the stack", stock, repeated)
            # Once more on each side, before the stack is blamed for what may be chance.
            suspects = failing("with the stack", python, repeated - upstreams)
            ours = suspects - failing("without the stack", stock, suspects)
        verdicts |= dict.fromkeys(upstreams, Verdict.UPSTREAM) | dict.fromkeys(ours, Verdict.STACK)
    return verdicts
