"""`torchfork.build.graft.opgen` with this pin's torchgen, on a miniature of the operator yaml."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torchgen

import torchfork

PACKAGED = Path(torchgen.__file__).with_name("packaged")
NATIVE = "native/native_functions.yaml"


def entry(name, dispatch="CPU", more="", signature="(Tensor self) -> Tensor"):
    kernels = "".join(f"    {key}: {name}\n" for key in dispatch.split())
    return f"- func: {name}{signature}\n  tags: core\n{more}" + (
        kernels and f"  dispatch:\n{kernels}"
    )


def derivative(name, formula="grad"):
    return f"- name: {name}(Tensor self) -> Tensor\n  self: {formula}\n"


@pytest.fixture
def generate(tmp_path):
    """Returns the report and the source for a change from one pair of yaml texts to another."""

    def write(aten, autograd, native, derivatives):
        shutil.copytree(PACKAGED / "ATen/native", aten / "native")
        shutil.copytree(PACKAGED / "autograd", autograd)
        (aten / NATIVE).write_text(native)
        (autograd / "derivatives.yaml").write_text(derivatives)

    def run(before, after):
        stock, tree, out = tmp_path / "stock", tmp_path / "tree", tmp_path / "out"
        write(stock / "ATen", stock / "autograd", *before)
        write(tree / "aten/src/ATen", tree / "tools/autograd", *after)
        out.mkdir()
        env = os.environ | {"PYTHONPATH": str(Path(torchfork.__file__).parents[1])}
        command = [sys.executable, "-m", "torchfork.build.graft.opgen", stock, out]
        subprocess.run(command, cwd=tree, env=env, check=True)
        source = out / "Operators.cpp"
        return json.loads((out / "report.json").read_text()), source.exists() and source.read_text()

    return run


def test_only_what_changed_is_generated(generate):
    same = entry("untouched") + entry("rederived")
    report, source = generate(
        (
            same + entry("exposed", dispatch=""),
            derivative("untouched") + derivative("rederived"),
        ),
        (
            entry("added") + same + entry("exposed", "CompositeExplicitAutograd"),
            derivative("untouched") + derivative("rederived", "-grad") + derivative("exposed"),
        ),
    )
    formulas = {"added": [], "rederived": ["-grad"], "exposed": ["grad"]}
    assert report == {"unbound": ["added"], "formulas": formulas}
    assert "untouched" not in source
    assert source.count("m.def(") == 1
    assert "at::native::added(self)" in source
    assert "at::native::rederived" not in source


def test_what_a_graft_cannot_honour(generate):
    factory = "(*, ScalarType? dtype, Layout? layout, Device? device, bool? pin_memory) -> Tensor"
    changes = {
        "a": (entry("a"), entry("a", signature="(Tensor self, int n) -> Tensor"), "signature"),
        "b": (entry("b"), "", "removed"),
        "c": (entry("c", "CPU CUDA"), entry("c"), "loses its CUDA kernel"),
        "d": (entry("d"), entry("d", more="  device_guard: False\n"), "`device_guard` changes"),
        "e": ("", entry("e", more="  variants: method\n"), "new method"),
        "f": ("", entry("f", signature=factory), "is a factory"),
        "g": (entry("g"), entry("g").replace("core", "[core, pointwise]"), "tags"),
    }
    before, after = ("".join(change[i] for change in changes.values()) for i in (0, 1))
    report, source = generate((before, "[]"), (after, "[]"))
    assert report.keys() == {"refused"}, report
    refused = dict(report["refused"])
    assert refused.keys() == changes.keys()
    for name, (_, _, reason) in changes.items():
        assert reason in refused[name]
    assert not source


def test_a_wrong_entry_gives_torchgens_message(generate):
    report, source = generate((entry("a"), "[]"), (entry("a"), derivative("misspelt")))
    assert "could not find ATen function for schema: misspelt" in report["error"]
    assert not source
