"""What is particular to CUDA: the caching allocator, devices and streams."""

import re
from pathlib import Path

import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same

MIB = 1 << 20
UNIT = 16 * MIB
CUDA_OVERLAY = Path(__file__).parents[3] / "overlay/torch/csrc/dtr/allocator/cuda"


def chain_gradient(device="cuda"):
    x = torch.linspace(0, 1, UNIT // 4, device=device, requires_grad=True)
    y = x
    for _ in range(32):
        y = torch.nn.functional.dropout(y.sin(), 0.01)
    y.sum().backward()
    return x.grad.cpu()


def room(units, device="cuda"):
    return torch.cuda.memory_allocated(device) + units * UNIT


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("c10/core/Allocator.h", "Allocator"),
        ("c10/core/CachingDeviceAllocator.h", "DeviceAllocator"),
        ("c10/cuda/CUDACachingAllocator.h", "CUDAAllocator"),
    ],
)
def test_our_allocator_overrides_every_virtual_method(header, name):
    """One that upstream adds with a default body would compile, and silently not be forwarded."""
    source = (Path(torch.__file__).parent / "include" / header).read_text()
    source = re.sub(r"//.*", "", source)
    body = re.search(rf"(?:struct|class) (?:\w+ )?{name}\b[^;{{]*\{{.*?\n\}};", source, re.DOTALL)
    if body is None and name == "DeviceAllocator" and torch.__version__ < "2.9":
        pytest.skip("this release has no DeviceAllocator")
    virtual = set(re.findall(r"virtual [^;{~]*?(\w+)\(", body[0]))
    ours = "".join(path.read_text() for path in CUDA_OVERLAY.iterdir())
    assert len(virtual) >= 4
    assert {name for name in virtual if not re.search(rf"\b{name}[()]", ours)} == set()


@pytest.mark.cuda
def test_the_limit_covers_the_device():
    held = torch.ones(UNIT, dtype=torch.uint8, device="cuda")
    limit = room(12)
    expected = chain_gradient()
    torch.cuda.manual_seed_all(0)
    torch.cuda.reset_peak_memory_stats()
    with torch.dtr.budget(limit, device="cuda"):
        actual = chain_gradient()
    assert held.nbytes < torch.cuda.max_memory_allocated() <= limit
    assert torch.dtr.stats().peak_bytes == torch.cuda.max_memory_allocated()
    assert_replayed("aten::native_dropout")
    assert_same(actual, expected)


@pytest.mark.cuda
def test_a_share_is_of_the_device():
    with torch.dtr.budget("50%"):
        torch.ones(1024, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    assert torch.dtr.stats().budget_bytes == total // 2


@pytest.mark.cuda
def test_evicts_when_the_allocator_fails_within_the_budget():
    expected = chain_gradient()
    torch.cuda.manual_seed_all(0)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 16 * UNIT) / total)
    try:
        with torch.dtr.budget("100%"):
            actual = chain_gradient()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_replayed()
    assert_same(actual, expected)


@pytest.mark.cuda
def test_an_impossible_budget_names_the_device():
    with pytest.raises(torch.OutOfMemoryError, match="on cuda:0"), torch.dtr.budget(room(1)):
        torch.ones(UNIT, device="cuda")


@pytest.mark.cuda
def test_costs_take_no_synchronization():
    x = torch.randn(UNIT // 4, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.dtr.budget(room(4)):
            results = [x * i for i in range(16)]
            results[0].sum()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_replayed("aten::mul")
    assert_same(results, [x * i for i in range(16)])


@pytest.mark.cuda
def test_a_result_of_a_side_stream_is_replayed_for_another():
    def program():
        side = torch.cuda.Stream()
        x = torch.randn(UNIT // 4, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x.sin().cos()
        torch.cuda.current_stream().wait_stream(side)
        return y + x

    assert_matches_stock(program)


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_each_device_has_its_own_limit():
    limit = max(room(12, 0), room(12, 1))
    assert_matches_stock(
        lambda: [chain_gradient("cuda:0"), chain_gradient("cuda:1")], torch.dtr.budget(limit)
    )
    with torch.dtr.budget(limit, device="cuda:0"):
        chain_gradient("cuda:1")
    assert torch.dtr.stats().evictions == 0


@pytest.mark.cuda
def test_convolutions_keep_the_algorithm_that_cudnn_timed():
    model = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 3) for _ in range(4))).cuda()
    x = torch.randn(8, 16, 32, 32, device="cuda")
    with (
        torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True),
        torch.autograd.set_multithreading_enabled(False),
    ):
        assert_matches_stock(lambda: torch.autograd.grad(model(x).sum(), model[0].weight))
    assert_replayed("aten::convolution")


@pytest.mark.cuda
def test_gradients_that_cross_streams():
    x = torch.randn(UNIT // 4, device="cuda", requires_grad=True)
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()

    def program():
        y = x
        for _ in range(8):
            y = y.sin().cos().tanh().sin()
            side.wait_stream(main)
            with torch.cuda.stream(side):
                y = y.cos()
            main.wait_stream(side)
        return torch.autograd.grad(y.sum(), x)

    assert_matches_stock(program, torch.dtr.budget(room(32)))


@pytest.mark.cuda
def test_random_numbers_for_another_device_are_kept():
    x = torch.ones(1024)
    assert_matches_stock(lambda: torch.randn_like(x, device="cuda").sin() + 1)


@pytest.mark.parametrize("method", ["capture_begin", "replay"])
def test_cuda_graphs_are_refused_before_they_do_anything(method):
    with torch.dtr.budget("1GiB"), pytest.raises(RuntimeError, match=f"CUDAGraph.{method}"):
        getattr(torch.cuda.CUDAGraph, method)(None)
