"""The benchmark's workers. `tests/tool/bundle/test_bench_gpu.py` has what directs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import double
import zoo
from bench import rivals
from bench.plan import Contender, Kind
from bench.turns import Lap, by_round


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Of the GPU benchmark's tiny LSTM on the double."""
    try:
        env = double.environment(double.Card(skip_copies_over=4096))
    except double.Unavailable as error:
        pytest.skip(str(error))
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    folder = tmp_path_factory.mktemp("bench")
    command = [sys.executable, "-m", "bench", "gpu", f"--output={folder}", "--size=tiny"]
    command += ["--models=lstm", "--parts", "targets", "costs"]
    subprocess.run(command, env=os.environ | env, check=True)
    assert "It is not a GPU" in (folder / "gpu.md").read_text()
    return json.loads((folder / "gpu.json").read_bytes())["outcomes"]


def test_every_contender_starts_warm_and_dtr_keeps_to_its_rivals_memory(outcomes):
    stock, unreached, rival, matched = entries = outcomes["lstm targets"]["race"]["entries"]
    assert [entry["error"] for entry in entries] == [None] * 4
    # cuBLAS takes 32 MiB for each thread, once.
    assert all(abs(entry["idle_bytes"] - stock["idle_bytes"]) <= 2 << 20 for entry in entries)
    assert rival["peak_bytes"] == matched["budget_bytes"] < stock["peak_bytes"]
    limit = matched["idle_bytes"] + matched["budget_bytes"]
    assert matched["idle_bytes"] + matched["peak_bytes"] <= 1.05 * limit
    assert all(matched["replays"]) and not any(unreached["replays"])


def test_costs_are_taken_in_both_passes(outcomes):
    costs = outcomes["lstm costs"]["costs"]
    assert {(cost["operator"], cost["backward"]) for cost in costs} >= {
        ("addmm", False),
        ("mm", True),
    }


def test_a_lap_counts_in_each_round_by_its_part_there():
    laps = [Lap(0, 2, seconds=1), Lap(2, 6, seconds=4)]
    assert by_round(laps, 0, 6, rounds=2) == pytest.approx([(1 + 4 / 4) / (1 + 1 / 4), 4])


def test_blocks_of_torchs_own_classes_are_compiled_too(monkeypatch):
    from torch._functorch import config

    graphs, compile_ = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda code, **_: compile_(code, backend=backend))
    monkeypatch.setattr(config, "activation_memory_budget", 1.0)
    model = zoo.build("vit")
    rivals.prepare(model, Contender(Kind.COMPILED, 0.5, per_block=True))
    model.step(model.next_batch())
    assert len(graphs) == 1
