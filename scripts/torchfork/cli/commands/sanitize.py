"""Run long random programs under ASan and UBSan; other arguments name other tests."""

from dataclasses import dataclass

from torchfork.cli.options import OnPin
from torchfork.tasks import pipeline
from torchfork.testing import sanitize, suites
from torchfork.util.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Command(OnPin):
    takes_rest = True

    def run(self) -> None:
        if self.route == "source":
            raise ConfigError("sanitize instruments a graft. Leave out --route source.")
        graft = sanitize.instrument(self.select().target)
        variables = sanitize.variables(graft.toolchain)
        python = pipeline.build_and_install(graft)
        suites.test_dtr(self.project, python, self.rest or sanitize.TESTS, **variables)
