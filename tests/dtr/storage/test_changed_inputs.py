"""A write to a weight, an input buffer or an alias never changes what a replay gives."""

import numpy as np
import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same


def optimizer_step(**options):
    def write(weight):
        weight.grad = torch.ones_like(weight)
        torch.optim.AdamW([weight], lr=0.5, **options).step()

    return write


def assign_data(weight):
    weight.data = torch.ones_like(weight)


def free_storage(weight):
    size = weight.untyped_storage().nbytes()
    weight.untyped_storage().resize_(0)
    weight.untyped_storage().resize_(size)
    weight.fill_(1)


WRITES = {
    "add_": lambda w: w.add_(1),
    "zero_": lambda w: w.zero_(),
    "copy_": lambda w: w.copy_(torch.ones(8, 8)),
    "from itself": lambda w: w.mul_(w),
    "through .data": lambda w: w.data.add_(1),
    "through detach()": lambda w: w.detach().neg_(),
    "through a view": lambda w: w.t()[1:3].fill_(5),
    "through another dtype": lambda w: w.view(torch.int32).bitwise_xor_(1 << 20),
    "indexing": lambda w: w.__setitem__(w > 0, 3.0),
    "out=": lambda w: torch.sin(torch.ones_like(w), out=w),
    "random": lambda w: w.normal_(),
    "foreach": lambda w: torch._foreach_mul_([w], 3),
    "adding a sparse tensor": lambda w: w.add_(torch.eye(8, device=w.device).to_sparse()),
    "optimizer": optimizer_step(foreach=False),
    "foreach optimizer": optimizer_step(foreach=True),
    "fused optimizer": optimizer_step(fused=True),
    ".data =": assign_data,
    "set_": lambda w: w.set_(torch.ones_like(w)),
    "resize_": lambda w: w.resize_(100, 100).resize_(8, 8).fill_(2),
    "transpose_": lambda w: w.t_(),
    "storage fill_": lambda w: w.untyped_storage().fill_(1),
    "storage copy_": lambda w: w.untyped_storage().copy_(torch.ones_like(w).untyped_storage()),
    "storage freed": free_storage,
    "swap_tensors": lambda w: torch.utils.swap_tensors(w, torch.ones_like(w)),
    "share_memory_": lambda w: w.share_memory_().add_(1),
}

ORIGINS = {
    "plain": lambda existing: existing,
    "computed": lambda existing: existing * 2,
    "filled": lambda existing: torch.empty_like(existing).copy_(existing),
    "literal": lambda existing: existing.new_tensor(existing.tolist()),
}


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("write", WRITES)
def test_write_after_use(write, origin, device):
    source = torch.randn(8, 8, device=device)
    existing = [source.clone(), source.clone()]

    def program():
        weight, results = ORIGINS[origin](existing.pop()), []
        for _ in range(2):
            results += [(weight @ source).tanh(), weight[1:, ::2].exp()]
            WRITES[write](weight)
        return results, weight

    assert_matches_stock(program)


@pytest.mark.parametrize("write", WRITES)
def test_write_after_use_by_a_checkpoint(write, device):
    """There is no block here, so the write involves no managed tensor at all."""
    weight, x = torch.randn(8, 8, device=device), torch.randn(8, 8, device=device)
    expected = x @ weight
    result = x.checkpoint() @ weight
    assert torch.dtr.evict(result)
    WRITES[write](weight)
    assert_same(result.decheckpoint(), expected)


def test_input_buffer_reused_for_each_batch(device):
    weight = torch.randn(8, 8, device=device, requires_grad=True)
    buffers = [torch.empty(4, 8, device=device) for _ in range(2)]

    def program():
        buffer = buffers.pop()
        losses = [(buffer.normal_().sin() @ weight).tanh().sum() for _ in range(4)]
        return losses, torch.autograd.grad(sum(losses), weight)

    assert_matches_stock(program)


def imported(convert):
    array = np.arange(64, dtype=np.float32)
    return convert(array), array


def exported(convert):
    tensor = torch.arange(64.0)
    return tensor, convert(tensor)


ALIASES = {
    "from_numpy": lambda: imported(torch.from_numpy),
    "as_tensor": lambda: imported(torch.as_tensor),
    "from_dlpack": lambda: imported(torch.from_dlpack),
    "frombuffer": lambda: imported(lambda array: torch.frombuffer(array, dtype=torch.float32)),
    "numpy()": lambda: exported(torch.Tensor.numpy),
    "numpy() of a view": lambda: exported(lambda tensor: tensor[8:].numpy()),
    "asarray": lambda: exported(np.asarray),
    "to_dlpack": lambda: exported(lambda tensor: torch.from_dlpack(tensor).numpy()),
}


@pytest.mark.parametrize("made", ["before", "inside"])
@pytest.mark.parametrize("name", ALIASES)
def test_write_through_an_alias(name, made):
    existing = [ALIASES[name]() for _ in range(2)]

    def program():
        tensor, array = existing.pop() if made == "before" else ALIASES[name]()
        results = []
        for _ in range(3):
            results += [torch.outer(tensor, tensor).sin(), tensor.sum()]
            array += 1
        return results, tensor

    assert_matches_stock(program)


@pytest.mark.parametrize("managed", [False, True], ids=["plain", "managed"])
def test_alias_taken_after_the_use(managed):
    existing = [torch.arange(64.0) for _ in range(2)]

    def program():
        tensor = existing.pop() + 0 if managed else existing.pop()
        result = tensor.sin()
        tensor.numpy()[:] = -1
        return result, tensor, tensor.cos()

    assert_matches_stock(program)


def test_two_tensors_on_one_array():
    """They share memory but no storage, so the write to one is not seen on the other."""

    def program():
        array = np.arange(64, dtype=np.float32)
        first, second = torch.from_numpy(array), torch.from_numpy(array)
        result = torch.outer(first, first)
        second.add_(1)
        return result, torch.outer(first, first)

    assert_matches_stock(program)


def test_scalar_tensor_changed_later(device):
    """A 0-dim CPU tensor is an argument on any device, as a learning rate often is."""

    def program():
        rate, x = torch.tensor(0.5), torch.randn(9, device=device)
        return [x * rate.mul_(0.9) for _ in range(3)]

    assert_matches_stock(program)
    assert_replayed("aten::mul")
