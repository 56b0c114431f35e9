"""What the DTR tests share: exact comparison with stock PyTorch, and proof of replay."""

import struct
import sys
from collections.abc import Mapping

import pytest
import torch

import double


def assert_same(actual, expected, where="result"):
    """Compare bit for bit, through lists, tuples and mappings.

    Tensors must also agree in dtype, device, layout, shape and strides. A NaN equals a NaN with
    the same bits, and -0.0 differs from 0.0.
    """
    if isinstance(expected, torch.Tensor):
        assert isinstance(actual, torch.Tensor), f"{where}: {actual!r} is not a tensor"
        _assert_same_tensor(actual.detach(), expected.detach(), where)
    elif "numpy" in sys.modules and isinstance(expected, sys.modules["numpy"].ndarray):
        assert_same(torch.tensor(actual), torch.tensor(expected), where)
    elif isinstance(expected, Mapping):
        _assert_equal(list(actual), list(expected), f"{where} has keys")
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, (list, tuple)):
        _assert_equal(len(actual), len(expected), f"{where} has length")
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(expected, (float, complex)):
        bits = [struct.pack("dd", number.real, number.imag) for number in (actual, expected)]
        assert bits[0] == bits[1], f"{where} is {actual!r}, expected {expected!r}"
    else:
        _assert_equal(actual, expected, f"{where} is")


def assert_replayed(*operators):
    """The running or most recent block evicted and replayed, the given operators included.

    "aten::mul" stands for any overload, "aten::mul.Tensor" for that one.
    """
    stats = torch.dtr.stats()
    assert stats.evictions > 0, f"nothing was evicted: {stats}"
    assert stats.rematerializations > 0, f"nothing was replayed: {stats}"
    replayed = {*stats.replayed, *(name.partition(".")[0] for name in stats.replayed)}
    assert replayed >= set(operators), f"not replayed: {set(operators) - replayed}; {stats}"


def assert_replayed_some(start):
    """As `assert_replayed`, for some operator whose name starts so."""
    assert_replayed()
    stats = torch.dtr.stats()
    assert any(name.startswith(start) for name in stats.replayed), f"no {start}*; {stats}"


def assert_matches_stock(program, context=None):
    """Run `program()` on stock PyTorch, then within `context`, and return the second result.

    `context` is a block yet to be entered, by default `torch.dtr.check()`. Both runs start from
    one seed and must agree in their results and final random state, and the second must replay.
    """
    seed()
    expected = program()
    expected_state = random_state()

    seed()
    with torch.dtr.check() if context is None else context:
        actual = program()

    assert_same(actual, expected)
    assert_same(random_state(), expected_state, "random state")
    assert_replayed()
    return actual


def has_values(device):
    return device == "cpu" or not double.is_loaded()


def skip_on_the_double(device, because):
    """For a test that cannot get to its end there. One that only compares values needs no call."""
    if not has_values(device):
        pytest.skip(f"not run on the CUDA double: {because}")


def seed():
    """As `torch.manual_seed(0)`, which spends milliseconds on each absent kind of device."""
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(0)


def random_state():
    """The state of every default generator."""
    on_cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_available() else []
    return [torch.get_rng_state(), *on_cuda]


def _assert_equal(actual, expected, what):
    assert actual == expected, f"{what} {actual!r}, expected {expected!r}"


def _assert_same_tensor(actual, expected, where):
    for name in ("dtype", "device", "layout", "is_nested"):
        _assert_equal(getattr(actual, name), getattr(expected, name), f"{where}.{name} is")
    if expected.is_nested:
        assert_same(actual.unbind(), expected.unbind(), where)
        return
    _assert_equal(actual.shape, expected.shape, f"{where}.shape is")
    if expected.layout != torch.strided or expected.is_quantized:
        assert_same(_dense_parts(actual), _dense_parts(expected), where)
        return
    _assert_equal(actual.stride(), expected.stride(), f"{where}.stride() is")
    if expected.is_meta or expected.numel() == 0:
        return
    bits = _bytes(actual), _bytes(expected)
    if not torch.equal(*bits):
        differs = torch.ne(*bits).any(dim=1)
        first = int(differs.nonzero()[0])
        raise AssertionError(
            f"{where}: {int(differs.sum())} of {len(differs)} elements differ; element {first} is "
            f"{actual.flatten()[first].item()!r}, expected {expected.flatten()[first].item()!r}"
        )


def _dense_parts(tensor):
    if tensor.is_quantized:
        return tensor.int_repr(), tensor.dequantize()
    if tensor.is_mkldnn:
        return tensor.to_dense()
    if tensor.layout == torch.sparse_coo:
        return tensor._indices(), tensor._values(), tensor.is_coalesced()
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def _bytes(tensor):
    """One row of bytes for each element."""
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
    return dense.view(-1, 1).view(torch.uint8)
