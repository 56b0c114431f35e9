"""Compiling the overlay's C++ into one extension module, with ninja and ccache.

Note [Stable command lines]
~~~~~~~~~~~~~~~~~~~~~~~~~~~
The compiler reaches every input through a symbolic link in the build folder, so no command line
and no `__FILE__` holds a path of this machine. Checkouts then share ccache's results and produce
the same bytes. The link to the tree is called `overlay`, so that a diagnostic names the file as it
is named from the root of the checkout.
"""

import io
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import ninja

from torchfork import cuda, layout, process
from torchfork.abi import abi_flags
from torchfork.base import UnpackedBase
from torchfork.errors import GraftError
from torchfork.target import Target
from torchfork.toolchain import Toolchain, job_count

_COMPILE_FLAGS = (
    "-O2",
    "-DNDEBUG",
    "-fPIC",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-Wall",
)
_TORCH_SYMBOL = re.compile(r"_Z(T[VIS])?NK?(3c10|2at|5torch|6caffe2)")


@dataclass(frozen=True)
class Extension:
    path: Path
    compile_flags: tuple[str, ...]
    link_flags: tuple[str, ...]


def build_extension(
    target: Target, toolchain: Toolchain, unpacked: UnpackedBase, sources: Sequence[str]
) -> Extension:
    """Compile and link `sources`, which are paths in the target's tree."""
    torch = unpacked.folder / "torch"
    links = {"overlay": target.tree_folder, "torch": torch, "python": target.python.include}
    system_includes = ["torch/include", "torch/include/torch/csrc/api/include", "python"]
    libraries = ["c10", "torch_cpu", "torch_python"]
    defines = []
    if target.base.cuda:
        folders = cuda.include_folders(target, target.base.cuda)
        headers = {f"cuda{number}": folder for number, folder in enumerate(folders)}
        links |= headers
        system_includes += headers
        libraries.append("c10_cuda")
        defines.append("-DUSE_CUDA")
    else:
        sources = [source for source in sources if not layout.needs_cuda(source)]
    if not sources:
        raise GraftError(f"{target.tree_folder} holds no .cpp file of the overlay to compile.")

    extension = Extension(
        path=target.build_folder / f"_C{target.python.extension_suffix}",
        compile_flags=(
            *_COMPILE_FLAGS,
            *abi_flags(torch),
            *defines,
            "-Ioverlay",
            *(f"-isystem{folder}" for folder in system_includes),
            *toolchain.extra_compile_flags,
        ),
        link_flags=(
            "-shared",
            "-Wl,-rpath,$ORIGIN/../lib",
            "-Ltorch/lib",
            *(f"-l{library}" for library in libraries),
            *toolchain.extra_link_flags,
        ),
    )
    _link_inputs(target.build_folder, links)
    plan = _ninja_file(toolchain, extension, sorted(sources))
    (target.build_folder / "build.ninja").write_text(plan, encoding="utf-8")
    process.run(
        [Path(ninja.BIN_DIR, "ninja"), "-C", target.build_folder, f"-j{job_count()}"],
        # On a miss, take the headers from -MD rather than from an extra run of the preprocessor.
        env={"CCACHE_DEPEND": "1", "NINJA_STATUS": "[%f/%t, %es] "},
        remedy="The overlay did not compile; the first error is above.",
    )
    _check_symbols(extension.path, [torch / f"lib/lib{library}.so" for library in libraries])
    return extension


def _link_inputs(folder: Path, links: Mapping[str, Path]) -> None:
    """See Note [Stable command lines]."""
    if {link.name: link.readlink() for link in folder.glob("*") if link.is_symlink()} == links:
        return
    # ninja goes by time stamps, so it would not notice that a link leads elsewhere.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, destination in links.items():
        (folder / name).symlink_to(destination)


def _ninja_file(toolchain: Toolchain, extension: Extension, sources: Sequence[str]) -> str:
    def words(command: Iterable[str]) -> str:
        return shlex.join(command).replace("$", "$$")

    launcher = ["ccache"] if toolchain.ccache else []
    compile_ = words([*launcher, *toolchain.compiler, *extension.compile_flags])
    text = io.StringIO()
    writer = ninja.Writer(text)  # type: ignore[arg-type]  # its stub says str; it takes a file
    writer.rule(
        "compile",
        # The comment makes a new release of the compiler a new command, which ninja runs again.
        f"{compile_} -MD -MF $out.d -c $in -o $out # {words([toolchain.version])}",
        description="Compiling $in",
        depfile="$out.d",
        deps="gcc",
    )
    writer.rule(
        "link",
        f"{words(toolchain.compiler)} $in {words(extension.link_flags)} -o $out",
        description="Linking $out",
    )
    objects = [f"objects/{source}.o" for source in sources]
    for source, object_ in zip(sources, objects, strict=True):
        writer.build([object_], "compile", [f"overlay/{source}"])
    writer.build([extension.path.name], "link", objects)
    return text.getvalue()


def _check_symbols(module: Path, libraries: Sequence[Path]) -> None:
    """Refuse a module that would break `import torch`.

    The linker cannot be asked to: it must leave Python's own symbols undefined.
    """

    def symbols(option: str, *paths: Path) -> set[str]:
        rows = map(str.split, process.capture(["nm", "-DPp", option, *paths]).splitlines())
        return {row[0].partition("@")[0] for row in rows if len(row) > 1 and row[1] not in "wv"}

    wanted = set(filter(_TORCH_SYMBOL.match, symbols("--undefined-only", module)))
    if missing := sorted(wanted - symbols("--defined-only", *libraries)):
        raise GraftError(
            "the overlay uses what it does not define and this torch does not export:\n"
            + process.capture(["c++filt", *missing]).strip()
        )
