"""Build, lint, and test the tool, DTR, the bundle and upstream; other arguments go to DTR's."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchfork.cli.options import SELECTION, OnPin, option
from torchfork.target.target import Target
from torchfork.tasks import testing
from torchfork.testing.upstream_tests import suite
from torchfork.testing.upstream_tests.runner import Shard
from torchfork.upstream.origin import Origin
from torchfork.util.errors import ConfigError

_upstream = partial(option, section="upstream's tests")


@dataclass(frozen=True, kw_only=True)
class Command(OnPin):
    takes_rest = True
    only: str | None = option("run just this part", choices=testing.PARTS)
    selection: str | None = _upstream(SELECTION)
    shard: str = _upstream("run one of N parts", "1/1", metavar="K/N")
    time_limit: int | None = _upstream("for each test", type=int, metavar="SECONDS")
    junit: Path | None = _upstream("write the report here", type=Path, metavar="FILE")

    def run(self) -> None:
        route = self.select()
        parts = testing.select_parts(route, self.only)
        # Before the build, which may take hours, so that a mistyped option is said at once.
        upstream = self._upstream_tests(route.target) if "upstream" in parts else None
        testing.run(route, parts, self.rest, upstream)

    def _upstream_tests(self, target: Target) -> suite.Request:
        if self.only and self.rest:
            raise ConfigError(f"upstream's tests do not take {' '.join(self.rest)}")
        selection = self.project.selection(self.selection)
        if self.time_limit is not None and self.time_limit < 1:
            raise ConfigError("--time-limit takes a positive number of seconds")
        return suite.Request(
            selection=selection.replace(time_limit=self.time_limit or selection.time_limit),
            shard=Shard.parse(self.shard),
            origin=Origin.select(self.project, target.pin, self.source, self.mirror),
            needs_source=bool(self.source or self.mirror or target.has_whole_tree),
            junit=self.junit,
        )
