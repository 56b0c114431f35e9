"""`ci/profiles.yaml`: what a source build switches on, and what it asks of the machine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torchfork.util import yamlfile
from torchfork.util.errors import ConfigError

GIB = 2**30
_SIZES = ("memory_per_job_gib", "disk_gib", "ccache_gib")


@dataclass(frozen=True)
class Profile:
    name: str
    env: Mapping[str, str]
    memory_per_job_gib: int
    disk_gib: int
    ccache_gib: int


def load_profile(path: Path, name: str | None) -> Profile:
    """Return the profile called `name`, or else the file's default."""
    document = yamlfile.load(path, version=1, keys=["default", "profiles"])
    profiles: dict[str, Profile] = {}
    for key, value in document["profiles"].entries().items():
        profiles[key] = _parse(key, value, profiles)
    name = name or document["default"].text()
    if name not in profiles:
        raise ConfigError(f"{path} has no profile '{name}'. {yamlfile.suggest(name, profiles)}")
    return profiles[name]


def _parse(name: str, value: yamlfile.Value, earlier: Mapping[str, Profile]) -> Profile:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):  # it becomes part of a version
        raise value.error(f"the name '{name}' may hold only lower-case letters, digits and -")
    env: dict[str, str] = {}
    sizes: dict[str, int] = {}
    if "extends" in value.entries():
        fields = value.record(["extends"], ["env", *_SIZES])
        parent = earlier.get(fields["extends"].text())
        if parent is None:
            hint = yamlfile.suggest(fields["extends"].text(), earlier)
            raise fields["extends"].error(f"'extends' must name a profile above this one. {hint}")
        env, sizes = dict(parent.env), {key: getattr(parent, key) for key in _SIZES}
    else:
        fields = value.record(["env", *_SIZES])
    for variable, setting in (fields["env"].entries() if "env" in fields else {}).items():
        if not re.fullmatch(r"[A-Za-z_]\w*", variable):
            raise setting.error(f"'{variable}' is not the name of an environment variable")
        env[variable] = setting.text()
    return Profile(name, env, **sizes | {k: fields[k].count() for k in _SIZES if k in fields})
