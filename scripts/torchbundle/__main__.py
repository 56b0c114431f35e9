"""Refuses another Python before anything that it could not read. Python 3.6 can read this file."""

import json
import os
import platform
import sys
from zipfile import ZipFile

if __name__ == "__main__":
    path = os.path.abspath(os.path.dirname(__file__))
    with ZipFile(path) as archive:
        description = json.loads(archive.read("bundle.json"))
    wanted = f"{description['abi']} on {description['machine']}"
    kind = "cp" if sys.implementation.name == "cpython" else sys.implementation.name
    found = f"{kind}{sys.version_info[0]}{sys.version_info[1]}{getattr(sys, 'abiflags', '')}"
    found += f" on {platform.machine()}"
    if found != wanted:
        print(
            f"error: this bundle is for {wanted}, but {sys.executable} is Python "
            f"{platform.python_version()} ({found}). Start it with a matching Python, or make a "
            "bundle for this one with --python.",
            file=sys.stderr,
        )
        sys.exit(2)

    from torchbundle.cli import main

    sys.exit(main(path, sys.argv[1:]))
