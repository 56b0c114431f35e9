"""`ci/profiles.yaml`: what a source build switches on, and what it asks of the machine."""

import re
from contextlib import suppress
from typing import Any

from pydantic import Field, field_validator
from typing_extensions import Self

from torchfork.config.model import Catalogue, Count, Entry, Invalid, Text
from torchfork.util.errors import suggest


class Profile(Entry):
    extends: Text | None = None
    env: dict[str, Text]
    memory_per_job_gib: Count
    disk_gib: Count
    ccache_gib: Count


class Profiles(Catalogue[Profile]):
    noun = "profile"
    names = r"[a-z0-9]+(-[a-z0-9]+)*", "lower-case letters, digits and -"  # it goes into a version

    by_name: dict[str, Profile] = Field(alias="profiles")

    @field_validator("by_name", mode="before")
    @classmethod
    def _inherit(cls, entries: Any) -> Any:
        """Give each profile what it leaves to the one that it extends."""
        above: dict[str, Any] = {}
        for name, own in entries.items() if isinstance(entries, dict) else ():
            if isinstance(own, dict) and "extends" in own:
                parent = above.get(wanted := str(own["extends"]).strip())
                if parent is None:
                    cause = (
                        f"'extends' must name a profile above this one. {suggest(wanted, above)}"
                    )
                    raise Invalid(cause, "profiles", name, "extends")
                with suppress(TypeError, KeyError):  # a wrong shape, which validation reports
                    own = parent | own
                    own["env"] = parent["env"] | own["env"]
            above[name] = own
        return above or entries

    def completed(self) -> Self:
        for name, profile in self.by_name.items():
            for variable in profile.env:
                if not re.fullmatch(r"[A-Za-z_]\w*", variable):
                    cause = f"'{variable}' is not the name of an environment variable"
                    raise Invalid(cause, "profiles", name, "env", variable)
        return super().completed()
