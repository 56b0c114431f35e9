"""Threads overlap as in stock PyTorch, and see nothing of each other's replays."""

import contextlib
import itertools
import os
import random
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import assert_replayed, assert_same

PATIENCE = 30
SETTINGS = Path(__file__).parents[3] / "overlay/torch/csrc/dtr/replay/Settings.cpp"

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding a previously registered kernel")


@contextlib.contextmanager
def i0_calling(function):
    """Make `Tensor.i0` a copy whose kernel, replayed or not, first calls `function`."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("i0", lambda x: (function(), x.clone())[1], "CPU")
        yield


def on_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert results, "the other thread could not run"
    return results[0]


@contextlib.contextmanager
def meanwhile(function):
    """Call `function` on another thread, over and over. Gives the set of its results."""
    seen, stop = set(), threading.Event()

    def repeat():
        while not stop.is_set():
            seen.add(function())

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield seen
        finally:
            stop.set()
        running.result()


def test_another_thread_computes_during_a_kernel_and_during_its_replay():
    x, sums = torch.ones(1024), []
    with (
        i0_calling(lambda: sums.append(on_another_thread(lambda: (x * 2).sum().item()))),
        torch.dtr.budget("1GiB"),
    ):
        y = x.i0()
        assert torch.dtr.evict(y)
        assert_same(y, x)
    assert_replayed("aten::i0")
    assert sums == [2048, 2048]


def test_a_signal_handler_waits_for_a_saving_thread_during_a_replay():
    x, saved, calls = torch.rand(1024), [], itertools.count()

    def signal_in_the_replay():
        if next(calls) == 1:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    def save(*_):
        saved.append((torch.dtr.is_evicted(y), on_another_thread(x.tolist)))

    previous = signal.signal(signal.SIGVTALRM, save)
    try:
        with i0_calling(signal_in_the_replay), torch.dtr.budget("1GiB"):
            y = x.i0().repeat(1024, 1)
            for _ in range(200):
                y = y.sin()
            assert torch.dtr.evict(y)
            y.sum()
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert_replayed("aten::sin")
    assert saved == [(True, x.tolist())]


def test_a_fork_runs_no_signal_handler_in_our_hook():
    x = torch.rand(1024)
    with torch.dtr.budget("1GiB"):
        y = x.sin()
        assert torch.dtr.evict(y)
        torch.dtr._C.before_fork()
        torch.dtr._C.after_fork_in_parent()
        assert torch.dtr.is_evicted(y)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_a_replay_shows_no_other_default_dtype(dtype):
    x = torch.ones(1 << 20, dtype=dtype)
    with torch.dtr.budget("1GiB"):
        torch.set_default_dtype(torch.float64)
        try:
            y = x / 3
        finally:
            torch.set_default_dtype(torch.float32)
        with meanwhile(lambda: (torch.get_default_dtype(), torch.zeros(1).dtype)) as seen:
            for _ in range(30):
                assert torch.dtr.evict(y)
                y.sum()
    assert_replayed("aten::div")
    assert_same(y, x.double() / 3)
    assert seen == {(torch.float32, torch.float32)}


def test_integers_promoted_into_a_floating_out_keep_their_default_dtype():
    numbers = torch.arange(1, 1025)
    expected = torch.div(numbers, 7, out=torch.empty(1024, dtype=torch.float64))
    with torch.dtr.budget("1GiB"):
        y = torch.div(numbers, 7, out=torch.empty(1024, dtype=torch.float64))
        assert torch.dtr.evict(y)
        torch.set_default_dtype(torch.float64)
        try:
            assert_same(y, expected)
        finally:
            torch.set_default_dtype(torch.float32)
    assert_replayed("aten::div")


def test_a_replay_neither_shows_nor_undoes_a_flag():
    x, enabled = torch.rand(256, 256), itertools.cycle([False, True])

    def set_and_get():
        wanted = next(enabled)
        torch._C._set_nnpack_enabled(wanted)
        os.sched_yield()
        return torch._C._get_nnpack_enabled() == wanted, torch.backends.cudnn.enabled

    with torch.dtr.budget("1GiB"):
        with torch.backends.cudnn.flags(enabled=False):
            y = x @ x
        try:
            with meanwhile(set_and_get) as seen:
                for _ in range(30):
                    assert torch.dtr.evict(y)
                    y.sum()
        finally:
            torch._C._set_nnpack_enabled(True)
    assert_replayed("aten::mm")
    assert_same(y, x @ x)
    assert seen == {(True, True)}


def test_a_replay_leaves_the_threads_that_a_new_thread_starts_with():
    x, threads, seen = torch.ones(1024), torch.get_num_threads(), []
    with torch.dtr.budget("1GiB"):
        torch.set_num_threads(threads + 1)
        with i0_calling(lambda: seen.append(on_another_thread(torch.get_num_threads))):
            try:
                y = x.i0()
            finally:
                torch.set_num_threads(threads)
            assert torch.dtr.evict(y)
            y.sum()
    assert seen == [threads + 1, threads]


@pytest.mark.parametrize("interface", ["block", "original"])
def test_a_replay_shows_no_other_state_of_the_generator(interface):
    def reseed_and_draw():
        torch.default_generator.manual_seed(7)
        return torch.get_rng_state().sum().item(), torch.rand(()).item()

    expected = reseed_and_draw()
    with torch.dtr.budget("1GiB") if interface == "block" else contextlib.nullcontext():
        x = torch.ones(1 << 18).checkpoint()
        y = torch.native_dropout(x, 0.5, True)[0]
        first = y.decheckpoint()
        with meanwhile(reseed_and_draw) as seen:
            for _ in range(20):
                assert torch.dtr.evict(y)
                assert torch.equal(y, first)
    assert seen == {expected}


@pytest.mark.usefixtures("audited")
@pytest.mark.filterwarnings("ignore:torch.dtr:UserWarning")
def test_random_programs_on_threads_that_share_tensors(full):
    """Each thread reads shared results, and writes its own row of one shared storage."""
    threads, side = 4, 64

    def program(seed, evict):
        torch.default_generator.manual_seed(seed)
        shared = [torch.randn(side, side).tanh() for _ in range(4)]
        rows = torch.zeros(threads, side, side)

        def work(index):
            choose, generator = random.Random(seed + index), torch.Generator().manual_seed(index)
            own = [each.sin() for each in shared]
            for _ in range(40):
                a, b = choose.choice(own), choose.choice(shared + own)
                step = choose.choice(
                    [
                        lambda a, b: (a @ b).tanh(),
                        lambda a, b: a.mul_(b.cos()),
                        lambda a, b: b + torch.rand(side, generator=generator),
                        lambda a, b: rows[index].add_(b).sin(),
                        lambda a, b: a * b.tolist()[0][0],
                        lambda a, b: (evict(b), evict(rows), a)[2],
                    ]
                )
                own[choose.randrange(len(own))] = step(a, b)
            return [each.tolist() for each in own]

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, range(threads))), rows.tolist()

    for seed in range(300 if full else 10):
        expected = program(seed, lambda tensor: None)
        with torch.dtr.budget(60 * 4 * side * side):
            actual = program(seed, torch.dtr.evict)
        assert actual == expected
        assert_replayed()


def test_every_flag_of_the_installed_context_is_captured_or_known_not_to_matter():
    header = (Path(torch.__file__).parent / "include/ATen/Context.h").read_text()
    fields = re.sub(r"//.*", "", header).partition(" private:")[2].partition("\n};")[0]
    declared = set(re.findall(r"(?m)^  (?!using|static)\S[^;=(]*?\b(\w+)\s*(?:=|\{|;)", fields))
    irrelevant = {
        # No setting, or only of warnings and checks.
        *("init_", "prev_allocator_ptr_", "display_vmap_fallback_warnings_"),
        *("warn_on_accumulate_grad_stream_mismatch_", "enable_sparse_tensor_invariant_checks"),
        # Of what is never replayed: ROCm, quantized tensors and CUDA graphs.
        *("immediate_miopen", "rocm_fa_preferred_backend", "quantized_engine"),
        *("release_original_weights", "override_stale_capture_stream_"),
    }
    captured = set(re.findall(r"\b_\((\w+)\)", SETTINGS.read_text()))
    assert len(declared) > 25
    assert declared - irrelevant - captured == set()
