"""Probes for the changes that `patches/series.yaml` lists as absorbed by upstream."""

import pytest
import torch
from support import assert_matches_stock, assert_replayed


def check_backward_is_one_replayable_call(view, operator):
    def program():
        x = torch.randn(8, 8, requires_grad=True)
        view(x.sin()).exp().sum().backward()
        return x.grad

    assert_matches_stock(program)
    assert_replayed(operator)
    assert not torch._C._dispatch_has_kernel_for_dispatch_key(operator, "CompositeImplicitAutograd")

    x = torch.randn(3, 3, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradgradcheck(view, x, check_fwd_over_rev=True)


def test_slice_backward():
    check_backward_is_one_replayable_call(lambda x: x[1:], "aten::slice_backward")


def test_select_backward():
    check_backward_is_one_replayable_call(lambda x: x[1], "aten::select_backward")


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor"])
def test_bitwise_operators(name):
    """They were composites, which allocated an empty tensor and called the `out=` form."""

    def program():
        a, b = torch.randint(256, (2, 8, 8))
        return getattr(torch, name)(a, b) + 1

    assert_matches_stock(program)
    assert_replayed(f"aten::{name}.Tensor")
