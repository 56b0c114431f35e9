"""A second pytest on the double, which runs the tests that it is sent and returns their reports."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pytest

_SOCKET_VARIABLE = "CUDA_DOUBLE_PYTEST_SOCKET"


class Remote:
    def __init__(
        self,
        config: pytest.Config,
        files: Iterable[Path],
        options: Sequence[str],
        env: Mapping[str, str],
    ) -> None:
        command = [sys.executable, "-m", "pytest", f"--rootdir={config.rootpath}", *options]
        command += ["-p", "no:cacheprovider", f"--tb={config.getoption('tbstyle')}", "-q"]
        if config.inipath is not None:
            command += ["-c", str(config.inipath)]
        self._config = config
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        ours, theirs = socket.socketpair()
        own = {_SOCKET_VARIABLE: str(theirs.fileno()), "PYTEST_ADDOPTS": ""}
        with ours, theirs:
            self._channel = ours.makefile("rw")
            self._process = subprocess.Popen(
                [*command, *sorted(set(files))],
                env={**os.environ, **env, **own},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
            )

    def run(self, item: pytest.Item, following: pytest.Item | None) -> list[pytest.TestReport]:
        """Run a test. The fixtures that it shares with `following` stay set up."""
        try:
            print(json.dumps([item.nodeid, following and following.nodeid]), file=self._channel)
            self._channel.flush()
            answer = self._channel.readline()
        except ConnectionError:
            answer = ""
        if not answer:
            status = self._process.wait()
            self._output.seek(0)
            message = f"the process on the CUDA double ended with {status}:\n{self._output.read()}"
            pytest.fail(message, pytrace=False)
        restore = self._config.hook.pytest_report_from_serializable
        reports = [restore(config=self._config, data=data) for data in json.loads(answer)]
        for report in reports:
            if isinstance(report.longrepr, list):  # A skip's, which JSON has made a list.
                report.longrepr = tuple(report.longrepr)
        return reports

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._output.close()


class Server:
    """The plugin of the second pytest."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._reports: list[pytest.TestReport] = []

    @classmethod
    def if_asked_for(cls) -> "Server | None":
        descriptor = os.environ.pop(_SOCKET_VARIABLE, None)
        return None if descriptor is None else cls(int(descriptor))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        config = session.config
        serialize = config.hook.pytest_report_to_serializable
        with self._socket.makefile("r") as requests:
            for request in requests:
                name, following = json.loads(request)
                config.hook.pytest_runtest_protocol(item=items[name], nextitem=items.get(following))
                answer = [serialize(config=config, report=report) for report in self._reports]
                self._reports.clear()
                self._socket.sendall(f"{json.dumps(answer, default=str)}\n".encode())
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
