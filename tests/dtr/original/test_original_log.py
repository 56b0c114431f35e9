"""The original DTR's log, read by the rules of its simulator."""

import itertools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import torch
from support import assert_replayed, assert_same

FIELDS = {
    "CONSTANT": {"NAME"},
    "MEMORY": {"NAME", "MEMORY"},
    "ALIAS": {"NAME", "ALIAS"},
    "CALL": {"NAME", "ARGS", "RESULT", "TIME"},
    "MUTATE": {"NAME", "ARGS", "MUTATE", "TIME"},
    "RELEASE": {"NAME"},
    "ANNOTATE": {"ANNOTATION"},
}


def read(path, start=False):
    """Check a log as the simulator would. Return its entries, and the bytes of each live name."""
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    if start:
        entries = entries[entries.index({"INSTRUCTION": "ANNOTATE", "ANNOTATION": "START"}) :]
    live, seen, lines = {}, set(), iter(entries)

    def take(kind, name):
        entry = next(lines)
        assert (entry["INSTRUCTION"], entry["NAME"]) == (kind, name)
        assert re.fullmatch(r"-?\d+", entry[kind])
        return int(entry[kind])

    def declare(name):
        assert re.fullmatch(r"x\d+", name) and name not in seen
        seen.add(name)
        live[name] = take("MEMORY", name)

    for entry in lines:
        kind = entry["INSTRUCTION"]
        assert entry.keys() == {"INSTRUCTION", *FIELDS[kind]}
        assert kind not in ("MEMORY", "ALIAS"), "it follows no declaration"
        assert live.keys() >= set(entry.get("ARGS", []))
        assert entry.get("TIME", "0").isdecimal()
        if kind == "CONSTANT":
            declare(entry["NAME"])
        elif kind == "CALL":
            assert entry["RESULT"]
            for name in entry["RESULT"]:
                declare(name)
                assert take("ALIAS", name) == -1
        elif kind == "MUTATE":
            assert entry["MUTATE"] and set(entry["MUTATE"]) <= set(range(len(entry["ARGS"])))
            assert len({entry["ARGS"][i] for i in entry["MUTATE"]}) == len(entry["MUTATE"])
        elif kind == "RELEASE":
            del live[entry["NAME"]]
    return entries, live


def calls(entries):
    return [(e["INSTRUCTION"], e["NAME"]) for e in entries if "TIME" in e]


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.new_log("test")
    torch.toggle_log(True)
    (path,) = tmp_path.iterdir()
    yield path
    torch.toggle_log(False)


def run_script(folder, text):
    (folder / "script.py").write_text("import torch\n" + textwrap.dedent(text))
    command = [sys.executable, "script.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_each_instruction(log):
    assert re.fullmatch(r"\d{4}(-\d\d){5}-test\.log", log.name)
    x = torch.randn(1024).checkpoint()
    y = x.view(32, 32).sin()
    y.add_(x[:32])
    values, indices = y.max(0)
    del y
    torch.annotate_log('a "quoted"\nnote é')
    torch.toggle_log(False)

    entries, live = read(log)
    assert calls(entries) == [
        ("CALL", "aten::sin"),
        ("MUTATE", "aten::add_.Tensor"),
        ("CALL", "aten::max.dim"),
    ]
    sin, add, _ = (entry for entry in entries if "TIME" in entry)
    assert sin["ARGS"] == [entries[0]["NAME"]] and int(sin["TIME"]) > 0
    assert (add["ARGS"], add["MUTATE"]) == ([*sin["RESULT"], *sin["ARGS"]], [0])
    assert sorted(live.values()) == [values.nbytes, indices.nbytes, x.nbytes]
    assert entries[-1]["ANNOTATION"] == 'a "quoted"\nnote é'


def test_evictions_and_replays_are_not_in_it(log):
    y = torch.randn(1024).checkpoint().sin()
    assert torch.dtr.evict(y)
    y.cos()
    assert not torch.dtr.is_evicted(y)
    torch.toggle_log(False)
    assert calls(read(log)[0]) == [("CALL", "aten::sin"), ("CALL", "aten::cos")]


def test_a_factory_is_a_call_and_an_ordinary_input_is_a_constant(log):
    ordinary = torch.randn(1024)
    with torch.dtr.budget("1GiB"):
        torch.zeros(1024).add(ordinary)
    del ordinary
    torch.toggle_log(False)
    entries, live = read(log)
    assert [kind for kind, _ in calls(entries)] == ["CALL", "CALL"]
    assert [entry["INSTRUCTION"] for entry in entries].count("CONSTANT") == 1
    assert live == {}


def test_a_storage_that_grows_gets_a_new_name(log):
    x, out = torch.randn(1024).checkpoint(), torch.empty(0).checkpoint()
    torch.sin(x, out=out)
    x.resize_(4096).zero_()
    torch.toggle_log(False)
    assert sorted(read(log)[1].values()) == [out.nbytes, x.nbytes]


def test_views_of_one_storage_are_mutated_once(log):
    torch._foreach_add_(torch.randn(1024).checkpoint().chunk(4), 1)
    torch.toggle_log(False)
    assert [entry["MUTATE"] for entry in read(log)[0] if "MUTATE" in entry] == [[0]]


def test_calls_that_are_never_replayed_are_calls_too(log):
    @torch.library.custom_op("dtr_log::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double(torch.randn(1024).checkpoint()).to_sparse().to_dense()
    torch.toggle_log(False)
    entries, _ = read(log)
    assert [name for _, name in calls(entries)][:2] == ["dtr_log::double", "aten::_to_sparse"]
    assert [entry["INSTRUCTION"] for entry in entries].count("CONSTANT") == 1


def test_an_unwatched_input_is_released_soon(log):
    weights = [torch.randn(1024).checkpoint() for _ in range(10)]
    for weight in weights * 10:
        weight * torch.from_numpy(np.ones(1024, np.float32))
    torch.toggle_log(False)
    changes = [{"MEMORY": 1, "RELEASE": -1}.get(e["INSTRUCTION"], 0) for e in read(log)[0]]
    assert max(itertools.accumulate(changes)) == len(weights) + 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_workers_own_log_is_complete_when_it_ends(log):
    def work():
        torch.set_num_threads(1)  # OpenMP does not survive a fork
        torch.new_log("worker")
        torch.toggle_log(True)
        torch.ones(64).checkpoint().sin()

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    (path,) = log.parent.glob("*-worker.log")
    assert calls(read(path)[0]) == [("CALL", "aten::sin")]


def test_a_reader_may_begin_at_start(log):
    x = torch.randn(1024).checkpoint().sin()
    torch.annotate_log("START")
    x.cos()
    torch.toggle_log(False)
    assert calls(read(log, start=True)[0]) == [("CALL", "aten::cos")]
    assert len(calls(read(log)[0])) == 2


def test_nothing_is_logged_while_it_is_off(log):
    x = torch.randn(1024).checkpoint()
    dies = x.tan()
    torch.toggle_log(False)
    y = x.sin()
    del dies
    torch.annotate_log("unseen")
    torch.toggle_log(True)
    y.cos()
    torch.toggle_log(False)
    entries, live = read(log)
    assert calls(entries) == [("CALL", "aten::tan"), ("CALL", "aten::cos")]
    assert "unseen" not in log.read_text()
    assert len(live) == 2


def test_what_dies_after_it_is_switched_off_is_not_released(log):
    result = torch.ones(256).checkpoint().sin()
    torch.toggle_log(False)
    written = log.read_text()
    del result
    torch.toggle_log(False)
    torch.new_log("next")
    assert log.read_text() == written
    assert list(read(log)[1].values()) == [1024]


def test_a_new_log_replaces_no_file_and_stands_alone(log):
    x = torch.randn(1024).checkpoint()
    for _ in range(2):
        torch.new_log("test")
        x.sin()
    torch.toggle_log(False)
    assert [len(calls(read(path)[0])) for path in sorted(log.parent.iterdir())] == [0, 1, 1]
    with pytest.raises(ValueError, match="working folder"):
        torch.new_log("../elsewhere")


def test_threads_outrun_the_queue_and_lose_nothing(log):
    x = torch.randn(64).checkpoint()
    threads = [threading.Thread(target=lambda: [x.sin() for _ in range(5000)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.toggle_log(False)
    entries, live = read(log)
    assert len(calls(entries)) == 15000
    assert len(live) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_the_log_alone(log):
    x = torch.randn(64).checkpoint()
    if (child := os.fork()) == 0:
        try:
            torch.set_num_threads(1)  # OpenMP does not survive a fork
            for _ in range(10000):  # more than the queue holds
                x.sin()
            torch.toggle_log(False)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    x.cos()
    torch.toggle_log(False)
    assert calls(read(log)[0]) == [("CALL", "aten::cos")]


def test_a_script_for_the_original(log):
    def train(convert):
        torch.manual_seed(0)
        layers = []
        for _ in range(8):
            layers += [torch.nn.Conv2d(8, 8, 3, padding=1), torch.nn.BatchNorm2d(8)]
            layers += [torch.nn.ReLU(inplace=True), torch.nn.Dropout()]
        model = torch.nn.Sequential(*layers)
        batch, target = torch.randn(2, 8, 8, 32, 32)
        model._apply(lambda v: convert(v.detach()))
        loss = torch.nn.functional.mse_loss(model(convert(batch)), convert(target))
        torch.annotate_log("BACKWARD")
        loss.backward()
        return [loss.decheckpoint(), *(p.grad.decheckpoint() for p in model.parameters())]

    expected = train(lambda tensor: tensor)
    torch.annotate_log("START")
    torch.set_memory_budget(4 << 20)
    assert_same(train(torch.Tensor.checkpoint), expected)
    assert_replayed()
    torch.toggle_log(False)
    entries, _ = read(log, start=True)
    names = [entry.get("ANNOTATION") or entry["NAME"] for entry in entries]
    assert names.count("aten::convolution") == names.count("aten::convolution_backward") == 8
    assert names.index("BACKWARD") < names.index("aten::convolution_backward")


def test_the_file_is_complete_at_exit(tmp_path):
    script = """
        torch.toggle_log(True)
        torch.new_log("named")
        x = torch.ones(64).checkpoint()
        kept = [x.sin() for _ in range(1000)]
        raise SystemExit(3)
    """
    assert run_script(tmp_path, script).returncode == 3
    (path,) = tmp_path.glob("*.log")
    assert len(calls(read(path)[0])) == 1000


def test_a_full_disk_is_an_error(tmp_path):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        x = torch.ones(64).checkpoint()
        torch.toggle_log(True)
        try:
            for _ in range(100_000):
                x.sin()
        except RuntimeError as error:
            print("operator:", error)
        print("goes on:", x.sum().item())

        torch.new_log("short")
        torch.annotate_log("." * 2000)
        try:
            torch.toggle_log(False)
        except RuntimeError as error:
            print("toggle:", error)

        torch.new_log("last")
        torch.toggle_log(True)
        torch.annotate_log("." * 2000)
    """
    result = run_script(tmp_path, script)
    assert re.search(r"operator: .*could not write .*-default\.log.*too large", result.stdout)
    assert "goes on: 64.0" in result.stdout
    assert re.search(r"toggle: .*could not write .*-short\.log", result.stdout)
    assert re.search(r"could not write .*-last\.log", result.stderr)
