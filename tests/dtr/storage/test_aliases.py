"""Memory that can be written through something other than its own storage."""

import ctypes
import os

import numpy as np
import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same

FLOATS = 1024
MIB = 1 << 20


def read_after_write(x, write):
    """A result of `x`, evicted before `write()` changes `x`, is what it was."""
    expected = torch.outer(x, x[:4])
    with torch.dtr.check():
        result = torch.outer(x, x[:4])
        assert torch.dtr.is_evicted(result)
        write()
        assert_same(result, expected)
    assert not torch.equal(torch.outer(x, x[:4]), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_shared_memory_written_by_another_process():
    x = torch.ones(FLOATS).share_memory_()
    address = x.data_ptr()
    receive, send = os.pipe()
    if (child := os.fork()) == 0:
        os.read(receive, 1)
        ctypes.memset(address, 0, 16)
        os._exit(0)
    read_after_write(x, lambda: (os.write(send, b"x"), os.waitpid(child, 0)))


def test_a_file_mapped_twice(tmp_path):
    path = tmp_path / "floats"
    np.ones(FLOATS, np.float32).tofile(path)
    x, alias = (torch.from_file(str(path), shared=True, size=FLOATS) for _ in range(2))
    read_after_write(x, lambda: alias.fill_(5))


@pytest.mark.parametrize("written", ["the slice", "the whole"])
def test_a_slice_of_a_storage(written):
    whole = torch.ones(FLOATS)
    part = torch.empty(0).set_(whole.untyped_storage()[0:2048])
    x, alias = (whole, part) if written == "the slice" else (part, whole)
    read_after_write(x, lambda: alias.fill_(5))


def test_a_cuda_array_of_a_subclass():
    class Posing(torch.Tensor):
        is_cuda = True

    x = torch.ones(FLOATS)
    address, _ = x.as_subclass(Posing).__cuda_array_interface__["data"]
    read_after_write(x, lambda: ctypes.memset(address, 0, 16))


def test_a_cuda_array_of_something_like_a_tensor():
    class Like:
        @classmethod
        def __torch_function__(cls, function, types, args, kwargs=None):
            return {"shape": ()}

    assert torch.Tensor.__cuda_array_interface__.__get__(Like()) == {"shape": ()}


def test_weights_mapped_from_a_file_are_not_copied(tmp_path):
    torch.save(torch.randn(512, 512), tmp_path / "weight")
    weight = torch.load(tmp_path / "weight", mmap=True, weights_only=True)
    x = torch.randn(4, 512)
    assert_matches_stock(lambda: x @ weight)
    assert torch.dtr.stats().peak_bytes < weight.nbytes / 8


def test_a_storage_object_from_before_the_block():
    tensor = torch.empty(FLOATS)
    storage = tensor.untyped_storage()

    def program():
        for value in (1, 2):
            storage.resize_(0)
            storage.resize_(4 * FLOATS)
            tensor.copy_(torch.full([FLOATS], value).sin())
        return storage.tolist()

    assert_matches_stock(program)


def test_shared_memory_with_no_room_for_a_copy_keeps_the_result():
    shared = torch.from_numpy(np.ones(MIB // 4, np.float32))
    with torch.dtr.budget(1.5 * MIB):
        result = torch.ones(MIB // 4)
        assert torch.dtr.evict(result)
        result.add_(shared)
        assert not torch.dtr.evict(result)
    assert_replayed()
    assert_same(result, shared * 2)
