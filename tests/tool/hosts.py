"""A host that has the miniature stock torch, and a bundle to try there."""

import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from fakes import write

CHECKOUT = Path(__file__).parents[2]
CUDA = """\
import os
names = os.environ.get("GPUS", "Big Card").split(",")
is_available = lambda: names != [""]
device_count = lambda: len(names)
get_device_name = names.__getitem__
is_initialized = lambda: True
def synchronize():
    if os.environ.get("FAULTED"):
        raise RuntimeError("an illegal memory access")
"""


@dataclass
class Host:
    folder: Path
    bundle: Path

    @classmethod
    def of(cls, fork, contents=()):
        """Bundle `fork` with these further files, and install its base on a host."""
        program = "scripts/torchbundle"
        shutil.copytree(CHECKOUT / program, fork.root / program, dirs_exist_ok=True)
        init = "import torch.cuda\nfrom torch.dtr._C import answer\n"
        write(fork.root, {"overlay/torch/cuda.py": CUDA, "overlay/torch/dtr/__init__.py": init})
        write(fork.root, dict(contents))
        fork.run("bundle")
        (bundle,) = (fork.root / "dist").glob("*.pyz")
        host = cls(fork.root.parent / "a host", bundle)
        host.install(fork.base)
        return host

    @property
    def site(self):
        return self.folder / "site"

    def install(self, wheel):
        shutil.rmtree(self.site, ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.site)

    def start(self, *arguments, **env):
        """Start the bundle, with no program at all on PATH."""
        cache = self.folder / "cache"
        env = {"PATH": os.devnull, "PYTHONPATH": self.site, "XDG_CACHE_HOME": cache, **env}
        command = [sys.executable, self.bundle, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.folder, env=env, text=True, **pipes)

    def run(self, *arguments, status=0, **env):
        process = self.start(*arguments, **env)
        output, _ = process.communicate()
        assert process.returncode == status, output
        return output
