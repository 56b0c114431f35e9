"""A write that no operator shows gives the right result or an error. See Note [Fingerprints]."""

import ctypes
import itertools

import pytest
import torch
from support import assert_replayed, assert_same

import double

DIFFERS = r"torch.dtr: the result of aten::{} \(Float\[{}\] on {}\).*replay differs.*pin\(\)"


def test_a_buffer_refilled_through_its_address():
    batches, staging = torch.rand(2, 256, 64), torch.empty(256, 64)
    address = staging.data_ptr()
    with torch.dtr.budget("1GiB"):
        results = []
        for batch in batches:
            ctypes.memmove(address, batch.data_ptr(), staging.nbytes)
            results.append((staging * 2).tanh())
            assert torch.dtr.evict(results[-1])
        assert_same(results[1], (batches[1] * 2).tanh())
        for byte in range(2):
            ctypes.memset(address, byte, staging.nbytes)
            with pytest.raises(RuntimeError, match=DIFFERS.format("tanh", "256, 64", "cpu")):
                results[0].sum()
    assert_replayed("aten::tanh")
    with pytest.raises(RuntimeError, match="replay differs"):
        results[0].tolist()
    del results


def test_a_tiny_step_of_a_parameter_through_its_address():
    weight = torch.nn.Parameter(torch.rand(16))
    with torch.dtr.budget("1GiB"):
        floats = (ctypes.c_float * 16).from_address(weight.data_ptr())
        y = torch.ones(16, 16) * weight
        assert torch.dtr.evict(y)
        floats[3] += 1e-6
        with pytest.raises(RuntimeError, match=DIFFERS.format("mul.Tensor", "16, 16", "cpu")):
            y.sum()
        del y


def test_a_value_that_was_itself_written():
    x = torch.rand(4096)
    with torch.dtr.budget("1GiB"):
        y = x.sin()
        # As an operator does that writes to an argument which it declares as read-only.
        address = torch._C._data_address(y)
        ctypes.memset(address, 0, y.nbytes)
        assert torch.dtr.evict(y)
        with pytest.raises(RuntimeError, match=DIFFERS.format("sin", "4096", "cpu")):
            y.sum()
        del y


def test_the_way_out_works():
    staging = torch.ones(4096)
    address = staging.data_ptr()
    with torch.dtr.check():
        first = staging * 2
        first.pin()
        y = first.sin()
        ctypes.memset(address, 0, staging.nbytes)
    assert_same(y, torch.full((4096,), 2.0).sin())
    assert_replayed("aten::sin")


@pytest.mark.filterwarnings("ignore:.*Overriding a previously registered kernel")
@pytest.mark.parametrize("after", [lambda y: y, torch.cos], ids=["itself", "further on"])
def test_a_kernel_that_is_unsteady_in_stock_raises_no_alarm(after):
    calls, x = itertools.count(), torch.rand(4096)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("i0", lambda x: x + 1e-3 * next(calls), "CPU")
        with torch.dtr.budget("1GiB"):
            y = after(x.i0())
            z = y.sin()
            assert torch.dtr.evict(y) and torch.dtr.evict(z)
            assert torch.allclose(z, after(x).sin(), atol=0.1)
    assert_replayed("aten::i0")


@pytest.mark.double()
@pytest.mark.ignores_values
def test_on_cuda_a_change_is_found_without_waiting():
    # Copies are real on the double, and its memory is the host's.
    staging = torch.ones(4096).cuda()
    staging.sin()  # From its first kernel on, the double knows which bytes are real.
    address = staging.data_ptr()
    with torch.dtr.budget("1GiB"):
        y = staging.clone()
        assert torch.dtr.evict(y)
        ctypes.memset(address, 0, staging.nbytes)
        waits = double.counters().synchronizations
        with pytest.raises(RuntimeError, match=DIFFERS.format("clone", "4096", "cuda:0")):
            y.sin().cos()
        assert double.counters().synchronizations == waits
