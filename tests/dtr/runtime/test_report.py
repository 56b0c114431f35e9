"""What a user sees of DTR: its own report, and PyTorch's profiler, usage log and snapshots."""

import collections
import dataclasses
import os
import pickle
import subprocess
import sys

import pytest
import torch
from support import assert_replayed
from torch.dtr._blocks.limits import format_bytes, parse_limit
from torch.dtr._traces.reading import read_trace

MIB = 1 << 20

STATS = torch.dtr.Stats(
    budget_bytes=2048 * MIB,
    peak_bytes=1536 * MIB,
    evictions=1200,
    rematerializations=1028,
    compute_seconds=2.0,
    replay_seconds=0.25,
    history_length=0,
    replayed={f"aten::op{n}": n for n in range(1, 8)} | {"lab::fused": 1000},
    kept={"aten::add_": "it is state", "lab::op": "it is custom", "aten::mul_": "it is state"},
)


def chain(device="cpu"):
    x = torch.linspace(0, 1, MIB // 4, device=device, requires_grad=True)
    y = x
    for _ in range(16):
        y = y.sin()
    y.sum().backward()


def test_the_report_is_short_and_the_same_in_a_repl():
    assert repr(STATS) == str(STATS)
    assert str(STATS).splitlines() == [
        "Peak           1.50 GiB of a budget of 2.00 GiB (75%)",
        "Evictions      1,200",
        "Replays        1,028, which took 250 ms on top of 2.00 s of work (+12%)",
        "Most replayed  lab::fused (1,000), op7 (7), op6 (6), op5 (5), op4 (4) and 3 more",
        "Not evictable  add_, mul_: it is state",
        "               lab::op: it is custom",
    ]


def test_the_report_of_a_block_with_no_limit_and_no_replay():
    idle = dataclasses.replace(STATS, budget_bytes=None, rematerializations=0, replayed={}, kept={})
    assert str(idle).splitlines()[::2] == [
        "Peak           1.50 GiB, with no budget",
        "Replays        0",
    ]


def test_the_report_of_a_real_block():
    with torch.dtr.budget("10MiB"):
        chain()
        torch.linalg.lstsq(torch.randn(64, 64), torch.randn(64, 64))
    assert_replayed("aten::sin")
    stats = torch.dtr.stats()
    assert "of a budget of 10.0 MiB" in str(stats)
    assert f"sin ({stats.replayed['aten::sin']})" in str(stats)
    assert f"linalg_lstsq: {stats.kept['aten::linalg_lstsq']}" in str(stats)


def test_a_dropout_mask_is_not_reported_as_kept(tmp_path):
    x = torch.randn(1024)
    with torch.dtr.record(tmp_path / "trace"), torch.dtr.check():
        torch.nn.functional.dropout(x)
    assert_replayed("aten::bernoulli_")
    assert "Not evictable" not in str(torch.dtr.stats())
    assert {tensor.kept for tensor in read_trace(tmp_path / "trace").tensors} == {None}


@pytest.mark.parametrize("size", [1, 1023, 1024, 10239, 123_456, MIB - 1, 5 << 30, 3 << 50])
def test_a_printed_size_is_a_budget(size):
    assert parse_limit(format_bytes(size)) == pytest.approx(size, rel=0.005)


def test_a_fresh_process():
    """One process serves three questions, because importing torch takes seconds."""
    program = """
import sys, torch
print(torch.dtr.stats())
late = {"matplotlib", "torch.dtr._sweep.snapshot", "torch.dtr._traces.page"}
print(sorted(late & set(sys.modules)))
print("imported", file=sys.stderr, flush=True)
for _ in range(2):
    with torch.dtr.budget("1MiB"):
        torch.ones(1024).sin()
"""
    result = subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, "PYTORCH_API_USAGE_STDERR": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    before_any_block, imported_early = result.stdout.splitlines()
    assert before_any_block.startswith("Nothing was managed yet")
    assert imported_early == "[]"
    usage = [
        log.count("PYTORCH_API_USAGE torch.dtr\n") for log in result.stderr.split("imported\n")
    ]
    assert usage == [0, 1]


def test_the_profiler_shows_each_replay_by_name(device):
    held = torch.cuda.memory_allocated() if device == "cuda" else 0
    with torch.profiler.profile() as profile, torch.dtr.budget(held + 10 * MIB):
        chain(device)
    assert_replayed("aten::sin")
    on_host = [e for e in profile.events() if e.device_type == torch.profiler.DeviceType.CPU]
    shown = collections.Counter(e.name for e in on_host if e.name.startswith("dtr::replay"))
    assert shown == {f"dtr::replay {op}": n for op, n in torch.dtr.stats().replayed.items()}


@pytest.mark.cuda
@pytest.mark.parametrize("starts_inside", [False, True])
def test_cuda_memory_snapshots_show_evictions_and_replays(starts_inside, tmp_path):
    memory = torch.cuda.memory

    def state_at(address):
        blocks = [
            block for segment in memory._snapshot()["segments"] for block in segment["blocks"]
        ]
        return {block["address"]: block["state"] for block in blocks}.get(address, "inactive")

    def actions():
        trace = memory._snapshot()["device_traces"][torch.cuda.current_device()]
        return [e for e in trace if e["size"] == x.nbytes and "segment" not in e["action"]]

    x = torch.ones(3 * MIB, device="cuda")
    try:
        if not starts_inside:
            memory._record_memory_history(stacks="python")
        with torch.dtr.budget("100%"):
            if starts_inside:
                memory._record_memory_history(stacks="python")
            y = x.sin()
            made = actions()[-1]
            assert state_at(made["addr"]) == "active_allocated"
            assert torch.dtr.evict(y)
            assert actions()[-1]["action"] == "free_completed"
            assert state_at(made["addr"]) == "inactive"
            y.sum()
            replayed = actions()[-1]
            memory._dump_snapshot(str(tmp_path / "snapshot.pickle"))
    finally:
        memory._record_memory_history(None)
    assert_replayed("aten::sin")
    for entry in (made, replayed):
        assert entry["action"] == "alloc"
        assert __file__ in {frame["filename"] for frame in entry["frames"]}
    assert pickle.loads((tmp_path / "snapshot.pickle").read_bytes())["segments"]
