"""ccache for a machine that has none: conda-forge's build, since its makers have none for pip."""

import asyncio
import os
import platform
import shutil
import tempfile
from pathlib import Path

from torchfork.util import files
from torchfork.util.logger import log
from torchfork.util.machine import install_hint

_PATIENCE_SECONDS = 90


def provide(cache: Path) -> None:
    """See that ccache is on PATH, for this process and all that it starts. Warn if it cannot be."""
    if shutil.which("ccache"):
        return
    channel = os.environ.get("TORCHFORK_CONDA_FORGE") or "conda-forge"
    prefix = cache / "programs" / f"ccache-{platform.machine()}"
    try:
        files.ensure_directory(prefix, lambda folder: _install(channel, folder, prefix))
    except Exception as error:  # rattler's errors have no base class of their own
        cause = str(error).partition("\n")[0] or "no answer"
        log.warning("no ccache, and none from conda-forge (%s). %s", cause, install_hint("ccache"))
    else:
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(prefix / "on-path")])


def _install(channel: str, folder: Path, prefix: Path) -> None:
    """Fill `folder`, which will be renamed to `prefix`."""
    import rattler  # large, and needed once

    async def install(downloads: Path) -> None:
        records = await rattler.solve(
            [channel],
            ["ccache>=4.8.3"],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            folder,
            cache_dir=downloads,
            alternative_target_prefix=prefix,
            execute_link_scripts=False,
            show_progress=False,
        )

    log.info("Getting ccache from conda-forge, once")
    with tempfile.TemporaryDirectory(dir=folder) as downloads:
        asyncio.run(asyncio.wait_for(install(Path(downloads)), _PATIENCE_SECONDS))
    # bin/ also has the programs of ccache's dependencies, which nobody asked for.
    (folder / "on-path").mkdir()
    (folder / "on-path/ccache").symlink_to("../bin/ccache")
