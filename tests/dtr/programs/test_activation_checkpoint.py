"""Hand-placed `torch.utils.checkpoint` inside a budget."""

import functools

import pytest
import torch
from torch.utils import checkpoint
from training import assert_exact, batch, network, state_of

KEEP_MATMULS = functools.partial(
    checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default]
)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"use_reentrant": True}, id="reentrant"),
        pytest.param({"use_reentrant": False}, id="non-reentrant"),
        pytest.param({"use_reentrant": False, "context_fn": KEEP_MATMULS}, id="selective"),
    ],
)
def test_checkpointed_segments(options, device):
    def program():
        model, x = network(device, depth=12), batch(device).requires_grad_()
        middle = checkpoint.checkpoint(model[:6], x, **options)
        checkpoint.checkpoint(model[6:], middle, **options).square().mean().backward()
        return x.grad, state_of(model)

    assert_exact(program, device, share=0.7)
