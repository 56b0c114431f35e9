"""Code that reaches memory without the dispatcher never meets evicted or stale bytes."""

import ctypes
import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, assert_replayed, assert_same, skip_on_the_double
from torch.nn.utils import rnn


def floats_at(address, count=16):
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


READS = {
    "tolist": lambda x: x.tolist(),
    "tolist of a view": lambda x: x.view(4, 4).t()[1:].tolist(),
    "item": lambda x: x[3].item(),
    "number protocols": lambda x: (float(x[0]), int(x[1] * 9), bool(x[2]), complex(x[3])),
    "as an index": lambda x: list(range(16))[x.argmax()],
    "as a size": lambda x: torch.ones(x.argmax() + 1, 2),
    "as a slice bound": lambda x: x[: x.argmax()],
    "as a scalar argument": lambda x: x.add(x, alpha=x[0]),
    "in a list given to tensor()": lambda x: torch.tensor([x[0], x[1]]),
    "iteration": lambda x: [value.item() for value in x],
    "format": lambda x: (str(x), f"{x[0]:.9f}"),
    "numpy(force=True)": lambda x: x.numpy(force=True).copy(),
    "storage bytes": lambda x: x.untyped_storage().tolist(),
    "torch.save": saved_and_loaded,
    "equal": lambda x: (x.equal(x + 0), x.equal(x + 1), x.allclose(x + 0)),
    "tensor_split": lambda x: x.tensor_split(torch.arange(1, 4) * 3),
    "tensor_split in sections": lambda x: x.tensor_split(torch.ones((), dtype=torch.long) * 3),
    "repeat_interleave": lambda x: x.repeat_interleave(x.argsort()),
    "narrow": lambda x: x.narrow(0, x.argmax() // 2, 4),
    "tensordot": lambda x: torch.tensordot(x, x, dims=torch.zeros(2, 1, dtype=torch.long)),
    "histogram": lambda x: torch.histogram(x.cpu(), torch.linspace(-1, 1, 5)),
    "Sobol sequence": lambda x: torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(9),
    "generator state": lambda x: torch.Generator().set_state(torch.get_rng_state() + 0).get_state(),
}

# Each gives a writable NumPy array on the memory of a CPU tensor.
HANDLES = {
    "data_ptr": lambda x: floats_at(x.data_ptr()),
    "data_ptr of a view": lambda x: floats_at(x[4:].data_ptr(), 12),
    "untyped_storage": lambda x: floats_at(x.untyped_storage().data_ptr()),
    "numpy": lambda x: x.numpy(),
    "numpy of .data": lambda x: x.data.numpy(),
    "__array__": np.asarray,
    "__dlpack__": lambda x: floats_at(np.from_dlpack(x).ctypes.data),
    "to_dlpack": lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)).numpy(),
}


@pytest.mark.parametrize("name", READS)
def test_read_of_an_evicted_tensor(name, device):
    if name == "repeat_interleave":
        skip_on_the_double(device, "a value decides what runs next")
    assert_matches_stock(lambda: READS[name](torch.randn(16, device=device).sin()))


@pytest.mark.parametrize("name", HANDLES)
def test_handle_stays_valid_and_its_writes_are_seen(name):
    def program():
        x = torch.randn(16).sin()
        results = [torch.outer(x, x)]
        array = HANDLES[name](x)
        for _ in range(2):
            results += [array.copy(), torch.outer(x, x)]
            array *= 2
            results.append(torch.outer(x, x))
            x.add_(1)
        return results, array.copy(), x

    assert_matches_stock(program)


def test_pointer_of_a_plain_tensor_written_after_its_use():
    existing = [torch.arange(16.0) for _ in range(2)]

    def program():
        x = existing.pop()
        result = x.sin()
        ctypes.memset(x.data_ptr(), 0, x.nbytes)
        return result, x

    assert_matches_stock(program)


def test_array_outlives_its_tensor_and_the_block():
    with torch.dtr.check():
        array = (torch.arange(1000.0) * 2).numpy()
        others = [torch.full([1000], -1.0) for _ in range(9)]
    assert_replayed()
    assert_same(array, np.arange(1000, dtype=np.float32) * 2)
    assert_same(others[-1], torch.full([1000], -1.0))


@pytest.mark.parametrize("name", ["apply_", "map_"])
def test_python_callback_writes_in_place(name):
    def program():
        x = torch.randn(16)
        before = x.sin()
        x.apply_(lambda a: a * 2) if name == "apply_" else x.map_(x.cos(), lambda a, b: a + b)
        return before, x, x.exp()

    assert_matches_stock(program)


def test_dlpack_on_any_device(device):
    def program():
        x = torch.randn(16, device=device)
        before = torch.outer(x, x)
        alias = torch.from_dlpack(x)
        between = torch.outer(x, alias)
        alias.mul_(2)
        return before, between, x, alias

    assert_matches_stock(program)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_ctc_loss_with_computed_lengths(dtype, device):
    def program():
        logits = torch.randn(12, 3, 5, device=device, requires_grad=True)
        targets, steps = torch.randint(1, 5, (3, 4), device=device), torch.arange(3, dtype=dtype)
        loss = F.ctc_loss(logits.log_softmax(2), targets, steps + 10, steps + 2)
        # On CUDA the backward of ctc_loss is not deterministic.
        return loss, torch.autograd.grad(loss, logits) if device == "cpu" else None

    assert_matches_stock(program)


@pytest.mark.parametrize("layer", [torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM])
def test_packed_sequences(layer, device):
    def program():
        module = layer(4, 4, bidirectional=True).to(device)
        x = torch.randn(5, 3, 4, device=device, requires_grad=True)
        packed = rnn.pack_padded_sequence(x.sin(), torch.randperm(3) + 2, enforce_sorted=False)
        padded, lengths = rnn.pad_packed_sequence(module(packed)[0])
        gradients = torch.autograd.grad(padded.square().sum(), [x, *module.parameters()])
        return padded, lengths, gradients

    assert_matches_stock(program)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_max_pool1d(requires_grad):
    x = torch.randn(2, 64, 3, requires_grad=requires_grad)
    assert_matches_stock(lambda: F.max_pool1d(x.sin().transpose(1, 2), 2))
    assert ("aten::max_pool1d" in torch.dtr.stats().kept) != requires_grad
