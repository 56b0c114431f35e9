"""The compiler flags that code must share with a torch in order to be loaded into it.

They are read from the torch's files. Importing it would need gigabytes of CUDA libraries.
"""

import mmap
import re
from pathlib import Path

from torchfork.util.errors import BaseWheelError

# Up to pybind11 2.13, modules share types only if they agree on the compiler, down to its release.
_PYBIND11_ID = rb"__pybind11_internals_v\d+(_[a-z]+)(_[a-z]+)(_cxxabi\d+)__"
_PYBIND11_MACROS = ("PYBIND11_COMPILER_TYPE", "PYBIND11_STDLIB", "PYBIND11_BUILD_ABI")


def abi_flags(torch: Path) -> list[str]:
    """Return the flags for the torch package in the folder `torch`."""
    standard = _search(torch / "utils/cpp_extension.py", rb"-std=c\+\+(\d+)")
    if standard is None:
        raise BaseWheelError(f"{torch}: cpp_extension.py does not say which C++ standard it needs")
    has_new_strings = _search(torch / "lib/libc10.so", rb"_ZN3c10\w*__cxx11") is not None
    flags = [f"-std=c++{standard[0]}", f"-D_GLIBCXX_USE_CXX11_ABI={has_new_strings:d}"]
    if identity := _search(torch / "lib/libtorch_python.so", _PYBIND11_ID):
        flags += [f'-D{k}="{v}"' for k, v in zip(_PYBIND11_MACROS, identity, strict=True)]
    return flags


def _search(path: Path, pattern: bytes) -> list[str] | None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match = re.search(pattern, data)
        return [group.decode() for group in match.groups()] if match else None
