"""The compiler and its companions on this machine."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from torchfork.util import process
from torchfork.util.errors import MachineError
from torchfork.util.interpreter import Interpreter
from torchfork.util.machine import install_hint


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    version: str
    extra_compile_flags: tuple[str, ...]
    extra_link_flags: tuple[str, ...]

    @classmethod
    def find(
        cls, python: Interpreter, compile_flags: Sequence[str] = (), link_flags: Sequence[str] = ()
    ) -> Toolchain:
        """Return the toolchain, or raise with everything that this machine lacks for a build."""
        compiler = compiler_command()
        problems = []
        if platform.libc_ver()[0] != "glibc":
            problems.append("a graft needs Linux with glibc, as upstream's CUDA wheels do.")
        if not shutil.which(compiler[0]):
            problems.append(f"no C++ compiler: '{compiler[0]}' not found. {install_hint('c++')}")
        if not (python.include / "Python.h").exists():
            problems.append(f"no Python.h in {python.include}. {install_hint('Python.h')}")
        if problems:
            raise MachineError("\n".join(problems))

        return cls(
            compiler=compiler,
            version=process.capture([*compiler, "--version"]).partition("\n")[0],
            extra_compile_flags=(*_words("TORCHFORK_CXXFLAGS"), *compile_flags),
            extra_link_flags=(*_words("TORCHFORK_LDFLAGS"), *link_flags),
        )


def compiler_command() -> tuple[str, ...]:
    return _words("CXX") or ("c++",)


def _words(variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise MachineError(f"cannot read {variable}: {error}") from None
