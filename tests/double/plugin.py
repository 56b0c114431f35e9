"""The markers that `double` describes: where a test of CUDA runs, and how it is judged there."""

import functools
from collections.abc import Generator, Sequence

import pytest
import torch

import double
from double.remote import Remote, Server

SHARED_CARD = double.Card(devices=2)
NEEDS_GPU = "needs a real GPU, and does not run on the CUDA double"
NEEDS_VALUES = "ran on the CUDA double, but its comparison needs a real GPU's values"

_MARKERS = (
    "cuda: needs a CUDA GPU or the double",
    "gpu: cannot run without a real GPU, and is skipped on the double",
    "double(env=None, **card): runs in a fresh process on the double",
    "ignores_values: asserts nothing of the values that it reads from the double",
)


def register(config: pytest.Config, options: Sequence[str] = ()) -> None:
    """Call from `pytest_configure`. A second pytest is given these `options`."""
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    config.pluginmanager.register(Server.if_asked_for() or Router(options))
    if double.is_loaded():
        config.pluginmanager.register(Judge())


class Router:
    """Sends the tests that cannot run in this process to one on the double."""

    def __init__(self, options: Sequence[str]) -> None:
        self._options = options
        self._shared: Remote | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.get_closest_marker("gpu") and (double.is_loaded() or not torch.cuda.is_available()):
            pytest.skip(NEEDS_GPU)
        if _needs_double(item):
            pytest.skip(_why_unavailable() or "")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not _needs_double(item) or _why_unavailable():
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        call = pytest.CallInfo.from_call(
            lambda: self._run(item, nextitem), "call", reraise=KeyboardInterrupt
        )
        if call.excinfo is None:
            reports = call.result
        else:
            self.pytest_sessionfinish()
            reports = [pytest.TestReport.from_item_and_call(item, call)]  # type: ignore[arg-type]
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        # What the last test here left set up for this one.
        item.session._setupstate.teardown_exact(nextitem)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_sessionfinish(self) -> None:
        if self._shared is not None:
            self._shared.close()
            self._shared = None

    def _run(self, item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        if marker := item.get_closest_marker("double"):
            card = dict(marker.kwargs)
            env = card.pop("env", {}) | double.environment(double.Card(**card))
            fresh = Remote(item.config, [item.path], self._options, env)
            try:
                return fresh.run(item, None)
            finally:
                fresh.close()
        if self._shared is None:
            files = [each.path for each in item.session.items if _is_shared(each)]
            env = double.environment(SHARED_CARD)
            self._shared = Remote(item.config, files, self._options, env)
        return self._shared.run(item, nextitem if nextitem and _is_shared(nextitem) else None)


class Judge:
    """On the double: fails a test that races, and passes none on values that were made up."""

    def pytest_sessionstart(self) -> None:
        double.watch()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        double.races()
        self._made_up_before = _made_up()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield
        if races := double.races():
            pytest.fail("\n".join(["races between CUDA streams:", *races]), pytrace=False)
        if _made_up() > self._made_up_before and not item.get_closest_marker("ignores_values"):
            pytest.skip(NEEDS_VALUES)


def _made_up() -> int:
    """An unchecked launch counts too: nobody knows which bytes it should have written."""
    devices = map(double.counters, range(torch.cuda.device_count()))
    return sum(device.made_up_reads + device.unchecked_launches for device in devices)


def _needs_double(item: pytest.Item) -> bool:
    return item.get_closest_marker("double") is not None or _is_shared(item)


def _is_shared(item: pytest.Item) -> bool:
    markers = {marker.name for marker in item.iter_markers()}
    return markers & {"cuda", "gpu", "double"} == {"cuda"} and not torch.cuda.is_available()


@functools.cache
def _why_unavailable() -> str | None:
    try:
        double.environment(SHARED_CARD)
    except double.Unavailable as error:
        return str(error)
    return None
