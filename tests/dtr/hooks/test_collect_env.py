"""`python -m torch.utils.collect_env` tells which fork this is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.dtr import _C
from torch.dtr._hooks import environment
from torch.utils import collect_env


def report(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def test_the_report_ends_with_the_pin_the_stack_and_the_settings():
    output = report("-m", "torch.utils.collect_env", CUBLAS_WORKSPACE_CONFIG=":4096:8")
    upstream, _, ours = output.partition("\n\nDTR fork:\n")
    facts, built = dict(line.split(": ", 1) for line in ours.splitlines()), torch.dtr.build_info()
    assert f"PyTorch version: {torch.__version__}" in upstream
    assert facts["Pin"] == f"{built['pin']['name']} ({torch.version.git_version})"
    assert facts["Stack"].startswith(built["stack"]["hash"])
    assert "collect-env.patch (applied)" in facts["Patches"]
    assert built["toolchain"]["compiler"] in facts["Toolchain"]
    assert [pair.partition("=")[0] for pair in facts["Settings"].split(", ")] == [*_C.settings()]
    assert "CUBLAS_WORKSPACE_CONFIG=:4096:8" in facts["Environment"]


def test_the_script_runs_where_torch_does_not_import(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('undefined symbol')")
    script = tmp_path / "collect_env.py"
    shutil.copy(collect_env.__file__, script)
    output = report(script)
    assert "PyTorch version: N/A" in output and "DTR fork" not in output


def test_the_settings_are_those_in_force():
    before = _C.settings()["sampling"]
    try:
        for on in (True, False):
            torch.toggle_sampling(on)
            assert f"sampling={on}" in environment.describe()
    finally:
        torch.toggle_sampling(before)


def test_a_source_build_shows_its_profile(monkeypatch):
    built = torch.dtr.build_info() | {"profile": {"name": "cpu", "env": {"USE_CUDA": "0"}}}
    built["toolchain"].pop("compile_flags", None)
    monkeypatch.setattr(torch.dtr, "build_info", lambda: built)
    assert "\nProfile: cpu: USE_CUDA=0\n" in environment.describe()


@pytest.mark.parametrize("build_info", [dict, Path("missing.json").read_bytes])
def test_a_damaged_manifest_spoils_no_report(monkeypatch, build_info):
    monkeypatch.setattr(torch.dtr, "build_info", build_info)
    assert "Build: Could not collect" in environment.describe()
    assert "Settings: " in environment.describe()
