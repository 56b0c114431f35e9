"""The CUDA double itself, under stock PyTorch: its memory, its libraries and its race checker."""

import contextlib
import ctypes
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import double
from double import plugin

MIB = 1 << 20

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif("not double.is_loaded()", reason="tests the double, and this is a GPU"),
]


def block(device="cuda"):
    return torch.empty(MIB, device=device)


def grown(before, name, device=0):
    return getattr(double.counters(device), name) - getattr(before, name)


def test_copies_are_real():
    values = torch.arange(1000)
    there = values.pin_memory().to("cuda:0", non_blocking=True).to("cuda:1").clone()
    there[:10].zero_()
    assert torch.equal(there[10:].cpu(), values[10:])


@pytest.mark.ignores_values
def test_what_a_kernel_wrote_reads_as_zeros_through_any_copy():
    x = torch.tensor([1, 2, 3, 4], device="cuda")
    x[1:3].neg_()
    before = double.counters()
    assert x.clone().tolist() == [1, 0, 0, 4]
    assert grown(before, "made_up_reads") == 1


def test_each_device_counts_for_itself():
    torch.cuda.empty_cache()
    double.reset_peak()
    first, second = double.counters(0), double.counters(1)
    torch.ones(64 * MIB, dtype=torch.uint8, device="cuda:1")
    torch.cuda.empty_cache()
    assert [grown(second, name, 1) for name in ("mallocs", "launches", "frees")] == [1, 1, 1]
    assert [grown(second, name, 1) for name in ("used_bytes", "peak_bytes")] == [0, 64 * MIB]
    assert grown(first, "mallocs") == grown(first, "launches") == 0
    with pytest.raises(ValueError, match="no device 9"):
        double.counters(9)


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param(
            name, marks=pytest.mark.double(memory=256, env={"PYTORCH_CUDA_ALLOC_CONF": setting})
        )
        for name, setting in [
            ("native", "expandable_segments:True"),
            ("cudaMallocAsync", "backend:cudaMallocAsync"),
        ]
    ],
)
def test_a_card_fills_up(backend):
    held = torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    assert torch.cuda.get_allocator_backend() == backend
    assert torch.cuda.mem_get_info() == (56 * MIB, 256 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty_like(held)
    assert double.counters().failed_mallocs > 0
    del held
    torch.cuda.empty_cache()
    assert double.counters().used_bytes == 0
    assert double.counters().mallocs == double.counters().frees
    for ordered in (False, True):
        write_then_read(torch.cuda.Stream(), ordered)
        assert bool(double.races()) != ordered
        torch.cuda.synchronize()


@pytest.mark.double(memory=256, workspace=512, skip_copies_over=MIB)
def test_a_small_card_with_a_pluggable_allocator():
    memory = torch.cuda.memory
    memory.change_current_allocator(memory.CUDAPluggableAllocator(*double.pluggable_allocator()))
    x = torch.ones(MIB).cuda()
    assert double.counters().used_bytes == 4 * MIB
    del x
    assert double.counters().used_bytes == 0


def test_memory_is_not_committed():
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    before = resident()
    x = torch.zeros(30 << 30, dtype=torch.uint8, device="cuda").add_(1).clone()
    assert resident() - before < 64 * MIB
    del x
    torch.cuda.empty_cache()


@pytest.mark.double(memory=256, workspace=128)
def test_cudnn_falls_back_to_the_engine_without_a_workspace():
    weight = torch.empty(8, 8, 3, 3, device="cuda")
    F.conv2d(torch.empty(1, 8, 16, 16, device="cuda"), weight)
    assert double.last_engine() == 0
    assert torch.cuda.max_memory_allocated() > 128 * MIB
    held = torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    F.conv2d(torch.empty(2, 8, 16, 16, device="cuda"), weight)
    assert double.last_engine() == 1
    assert double.counters().used_bytes < held.nbytes + 8 * MIB


def attention(backend):
    def run(x):
        with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
            heads = x.bfloat16()[None]
            return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    return run


LIBRARY_CALLS = {
    "aten::addmm": lambda x: nn.Linear(64, 64).cuda()(x),
    "aten::bmm": lambda x: x @ x,
    "aten::cudnn_convolution": lambda x: nn.Conv1d(64, 8, 3).cuda()(x),
    "aten::cudnn_batch_norm": lambda x: nn.BatchNorm1d(64).cuda()(x),
    "aten::_cudnn_rnn": lambda x: nn.LSTM(64, 32, 2, dropout=0.1, bidirectional=True).cuda()(x)[0],
    "aten::_scaled_dot_product_cudnn_attention": attention("CUDNN_ATTENTION"),
    "aten::_flash_attention_forward": attention("FLASH_ATTENTION"),
    "aten::_efficient_attention_forward": attention("EFFICIENT_ATTENTION"),
}


@pytest.mark.ignores_values  # The LSTM reads a seed for its dropout.
@pytest.mark.parametrize("operator", LIBRARY_CALLS)
def test_libraries_run_on_the_current_stream(operator):
    x = torch.empty(4, 64, 64, device="cuda", requires_grad=True)
    before, side = double.counters(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.autograd.profiler.profile() as profile:
        LIBRARY_CALLS[operator](x).sum().backward()
    assert operator in {event.name for event in profile.function_events}
    assert x.grad.shape == x.shape
    assert grown(before, "launches") > grown(before, "unchecked_launches") == 0


# Each of these races, unless it is `ordered`.


def write_then_read(side, ordered):
    x = block().sin()
    if ordered:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.cos()
    torch.cuda.synchronize()


def read_then_write(side, ordered):
    x = block()
    with torch.cuda.stream(side):
        x.cos()
    if ordered:
        side.synchronize()
    x.sin_()


def copy_then_fill(side, ordered):
    x = block()
    with torch.cuda.stream(side):
        x.copy_(torch.ones(MIB).pin_memory(), non_blocking=True)
        copied = side.record_event()
    if ordered:
        copied.wait()
    x[-1:].fill_(1)


def overlapping_parts(side, ordered):
    x = block()
    with torch.cuda.stream(side):
        x[:1000].sin_()
    x[1000 if ordered else 999 :].cos_()


def event_recorded_too_early(side, ordered):
    x = block()
    with torch.cuda.stream(side):
        early = side.record_event()
        x.sin_()
        late = side.record_event()
    (late if ordered else early).wait()
    x.cos()


def order_through_a_third_stream(side, ordered):
    x, third = block(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        x.sin_()
    third.wait_stream(side)
    if ordered:
        torch.cuda.current_stream().wait_stream(third)
    x.cos()


def reuse_after_free(side, ordered):
    x = block()
    with torch.cuda.stream(side):
        x.cos()
    if ordered:
        x.record_stream(side)
    del x
    block().fill_(1)


def free_of_a_block_that_is_not_the_next_to_be_used(side, ordered):
    x = block()
    with torch.cuda.stream(side):
        x.cos()
    del x
    if ordered:
        torch.cuda.current_stream().wait_stream(side)
    torch.ones(1, device="cuda")


def across_devices(side, ordered):
    x = block("cuda:1")
    with torch.cuda.stream(side):
        y = x.to("cuda:0")
    if ordered:
        torch.cuda.current_stream().wait_stream(side)
    y.sin()


def running_statistics(side, ordered):
    x, mean, variance = block().view(-1, 8), *block().view(-1, 8)[:2]
    with torch.cuda.stream(side):
        F.batch_norm(x, mean, variance, training=not ordered)
    mean.sin()
    torch.cuda.synchronize()


def cpp_operator(side, ordered):
    pytest.importorskip("torchvision")
    x, boxes = block().view(1, 1, 1024, -1), block()[:5].view(1, 5)
    with torch.cuda.stream(side):
        torch.ops.torchvision.roi_align(x, boxes, 1.0, 2, 2, 2, False)
    if ordered:
        torch.cuda.current_stream().wait_stream(side)
    x.sin_()


@torch.library.custom_op("double_test::sine", mutates_args=())
def sine(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


def python_operator(side, ordered):
    x = block()
    with torch.cuda.stream(side):
        sine(x)
    if ordered:
        torch.cuda.current_stream().wait_stream(side)
    x.cos_()


def replay(side, ordered):
    """Nothing above the dispatcher sees the replay, and DTR does not see the fill."""
    with torch.dtr.check():
        x = torch.ones(MIB, device="cuda").sin()
        torch.cuda.synchronize()
        x.pin()
        address, stream = ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(side.cuda_stream)
        if ordered:
            torch.cuda.synchronize()
        ctypes.CDLL(None).cudaMemsetAsync(address, 0, ctypes.c_size_t(4), stream)
        torch.cuda.synchronize()
    assert "aten::sin" in torch.dtr.stats().replayed


RACES = {
    write_then_read: ("a read by aten::cos", "a write by aten::sin on the default stream"),
    read_then_write: ("a write by aten::sin_", "a read by aten::cos"),
    copy_then_fill: ("a write by aten::fill_", "a write by aten::copy_"),
    overlapping_parts: ("a write by aten::cos_", "a write by aten::sin_"),
    event_recorded_too_early: ("a read by aten::cos", "a write by aten::sin_"),
    order_through_a_third_stream: ("a read by aten::cos", "a write by aten::sin_"),
    reuse_after_free: ("a write by aten::fill_", "a read by aten::cos"),
    free_of_a_block_that_is_not_the_next_to_be_used: ("the reuse", "a read by aten::cos"),
    across_devices: ("a read by aten::sin", "a write by aten::copy_"),
    running_statistics: ("a read by aten::sin", "a write by aten::native_batch_norm"),
    cpp_operator: ("a write by aten::sin_", "a read by torchvision::roi_align"),
    python_operator: ("a write by aten::cos_", "a read by aten::sin"),
    replay: ("a write by a fill", "a write by aten::sin"),
}


@pytest.mark.parametrize("program", RACES)
def test_a_planted_race_is_found_and_its_fix_is_clean(program):
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with double.pending_events():
        program(side, ordered=True)
        assert double.races() == []
        for device in range(2):
            torch.cuda.synchronize(device)
        program(side, ordered=False)
    later, earlier = RACES[program]
    found = [race.split(" is not ordered after ") for race in double.races()]
    assert any(a.startswith(later) and b.startswith(earlier) for a, b in found), found


def test_a_pending_event_is_done_once_waited_for():
    with double.pending_events():
        block().sin()
        event = torch.cuda.current_stream().record_event()
        assert not event.query()
        torch.cuda.synchronize()
        assert event.query()


def verdict_on(body):
    """What the plugin makes of a test with this body and no markers."""
    judge, item = plugin.Judge(), SimpleNamespace(get_closest_marker=lambda name: None)
    try:
        with contextlib.contextmanager(judge.pytest_runtest_setup)():
            torch.cuda.synchronize()
        with contextlib.contextmanager(judge.pytest_runtest_call)(item):
            body()
    except (pytest.fail.Exception, pytest.skip.Exception) as outcome:
        return str(outcome).splitlines()[0]
    return "passed"


VERDICTS = {
    "a copy": (lambda: torch.ones(9).cuda().clone().tolist(), "passed"),
    "a result left unread": (lambda: block().sin(), "passed"),
    "a result read": (lambda: block().sum().item(), plugin.NEEDS_VALUES),
    "results compared": (lambda: torch.equal(block(), block()), plugin.NEEDS_VALUES),
    "an unknown kernel": (lambda: torch.cuda._sleep(1), plugin.NEEDS_VALUES),
    "a race": (lambda: write_then_read(torch.cuda.Stream(), False), "races between CUDA streams:"),
}


@pytest.mark.ignores_values
@pytest.mark.parametrize("name", VERDICTS)
def test_no_test_passes_with_a_race_or_on_values_that_were_made_up(name):
    body, expected = VERDICTS[name]
    assert verdict_on(body) == expected
