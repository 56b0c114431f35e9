"""A machine without ccache gets one from conda-forge, here a mirror in a folder."""

import hashlib
import io
import json
import os
import shutil
import tarfile

from fakes import write
from test_reproducible import without_ccache

CCACHE = '#!/bin/sh\necho "$@" >> /placeholder/calls\nexec "$@"\n'


def write_channel(folder):
    facts = {"name": "ccache", "version": "4.14", "build": "0", "build_number": 0, "depends": []}
    paths = [
        {"_path": "bin/ccache", "prefix_placeholder": "/placeholder", "file_mode": "text"},
        {"_path": "bin/zstd"},
    ]
    paths = [path | {"path_type": "hardlink"} for path in paths]
    contents = {
        "bin/ccache": CCACHE,
        "bin/zstd": "",
        "info/index.json": json.dumps(facts),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
    }
    package = io.BytesIO()
    with tarfile.open(fileobj=package, mode="w:bz2") as archive:
        for name, text in contents.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    name, data = "ccache-4.14-0.tar.bz2", package.getvalue()
    record = facts | {"subdir": "noarch", "sha256": hashlib.sha256(data).hexdigest()}
    write(
        folder / "noarch", {name: data, "repodata.json": json.dumps({"packages": {name: record}})}
    )


def test_is_fetched_once_even_offline_and_then_compiles(fork, tmp_path, monkeypatch):
    path = without_ccache(tmp_path / "bin")
    monkeypatch.setenv("PATH", path)
    monkeypatch.setenv("TORCHFORK_OFFLINE", "1")
    monkeypatch.setenv("TORCHFORK_CACHE", str(tmp_path / "cache"))
    assert "warning: no ccache" in fork.run("build")
    assert os.environ["PATH"] == path

    write_channel(tmp_path / "channel")
    assert "Getting ccache" in fork.run("build")
    (calls,) = tmp_path.glob("cache/programs/*/calls")
    assert "Module.cpp" in calls.read_text()
    assert not shutil.which("zstd")

    shutil.rmtree(tmp_path / "channel")
    monkeypatch.setenv("PATH", path)
    write(fork.root, {"overlay/torch/csrc/dtr/Other.cpp": "int other;\n"})
    output = fork.run("build")
    assert "Getting ccache" not in output and "no ccache" not in output
    assert "Other.cpp" in calls.read_text()
