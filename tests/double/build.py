"""Compile the double against the headers that a Python's wheels bring, once for each content."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).with_name("csrc")

_FIND_PACKAGES = """
import importlib.util, json
specs = map(importlib.util.find_spec, ["torch", "nvidia"])
print(json.dumps([list(spec.submodule_search_locations) if spec else [] for spec in specs]))
"""


class Unavailable(Exception):
    """The double cannot be had here. The message says why."""


@dataclass(frozen=True)
class Wheels:
    """Where a Python has torch, and the headers of NVIDIA's wheels."""

    torch: Path
    includes: tuple[Path, ...]

    @classmethod
    def of(cls, python: str | Path) -> "Wheels":
        found = subprocess.run([python, "-c", _FIND_PACKAGES], stdout=subprocess.PIPE, check=True)
        torch, nvidia = json.loads(found.stdout.splitlines()[-1])
        if not torch or not Path(torch[0], "lib/libtorch_cuda.so").exists():
            raise Unavailable("the CUDA double needs a CUDA build of torch")
        includes = [path for folder in nvidia for path in sorted(Path(folder).glob("*/include"))]
        for header in ("cuda_runtime_api.h", "cudnn.h"):
            if not any((folder / header).exists() for folder in includes):
                raise Unavailable(f"the CUDA double needs {header}, from NVIDIA's wheels")
        return cls(Path(torch[0]), tuple(includes))

    def versions(self) -> list[bytes]:
        """Return the headers that name the releases of CUDA and cuDNN."""
        names = ("cuda_runtime_api.h", "cudnn_version.h")
        paths = [folder / name for folder in self.includes for name in names]
        return [path.read_bytes() for path in paths if path.exists()]


def libraries(wheels: Wheels) -> tuple[Path, Path]:
    """Return the two libraries to preload, under the names of those they stand in for."""
    driver = _compile("libcuda.so.1", ["card", "api"], wheels, ["-std=c++17", "-O1"])
    # Triton 3.2 links to it by this name.
    with contextlib.suppress(FileExistsError):
        driver.with_name("libcuda.so").symlink_to(driver.name)
    return driver, _compile("libnvidia-ml.so.1", ["nvml"], wheels, ["-std=c++17"])


def watcher(wheels: Wheels, cxx11_abi: bool) -> Path:
    """Return the library that links to torch. See Note [The watcher]."""
    flags = ["-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={int(cxx11_abi)}"]
    return _compile("watcher.so", ["watcher"], wheels, flags, against_torch=True)


def _compile(
    name: str,
    folders: Sequence[str],
    wheels: Wheels,
    flags: Sequence[str],
    against_torch: bool = False,
) -> Path:
    sources = [path for folder in folders for path in sorted((SOURCES / folder).glob("*.cpp"))]
    contents = [path.read_bytes() for path in (*sources, *sorted(SOURCES.rglob("*.h")))]
    contents += [*wheels.versions(), shlex.join(flags).encode()]
    includes, links = list(wheels.includes), []
    if against_torch:
        # Upstream's commit decides the headers, whatever the fork has added.
        version = (wheels.torch / "version.py").read_bytes()
        contents += re.findall(rb"^git_version.*", version, re.MULTILINE)
        contents.append((wheels.torch / "include/ATen/core/dispatch/OperatorEntry.h").read_bytes())
        includes.append(wheels.torch / "include")
        links = [f"-L{wheels.torch / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    library = _cache() / hashlib.sha256(b"\0".join(contents)).hexdigest()[:16] / name
    if library.exists():
        return library

    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise Unavailable(f"the CUDA double needs a C++ compiler, and there is no {compiler[0]}")
    partial = library.with_name("partial")
    command = [*compiler, *flags, "-shared", "-fPIC", f"-Wl,-soname,{name}", f"-I{SOURCES}"]
    command += [f"-isystem{folder}" for folder in (*includes, SOURCES / "include")]
    command += ["-xc++", "-", "-o", str(partial), *links, "-ldl"]
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            # As one unit, which reads the headers once.
            unit = "".join(f'#include "{path.relative_to(SOURCES)}"\n' for path in sources)
            subprocess.run(command, input=unit, text=True, check=True)
            partial.rename(library)
    return library


def _cache() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cuda-double")
    folder = Path(os.environ.get("CUDA_DOUBLE_CACHE") or default).absolute()
    if re.search(r"[:\s]", str(folder)):
        raise Unavailable(
            f"the CUDA double cannot be preloaded from {folder}: "
            "set CUDA_DOUBLE_CACHE to a folder with no space or colon in its path"
        )
    return folder
