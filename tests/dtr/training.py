"""What the tests of ways to train share: a small network, and a budget that bites on it."""

import contextlib
import functools
import gc
import os

import torch
import torch.nn.functional as F
from support import assert_matches_stock, seed
from torch import nn

import zoo

NEVER_REACHED = "1024GiB"
BATCH, WIDTH = 256, 16


def network(device="cpu", depth=8):
    """Layers with dropout, batch norm and an in-place write, far smaller than their outputs."""
    layers = [
        nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(inplace=True), nn.Dropout(0.1)
        )
        for _ in range(depth)
    ]
    return nn.Sequential(*layers, nn.Linear(WIDTH, WIDTH)).to(device)


def batch(device="cpu"):
    return torch.randn(BATCH, WIDTH, device=device)


def loss_of(model, inputs):
    return F.mse_loss(model(inputs).float(), inputs)


def state_of(model):
    """Weights, buffers and gradients."""
    return model.state_dict(), {name: p.grad for name, p in model.named_parameters()}


_take_workspaces_once = functools.cache(torch.enable_grad()(zoo.take_workspaces))


def held_outside(device):
    """What a budget counts before its block allocates: on CUDA, all that is on the device."""
    if device == "cpu":
        return 0
    _take_workspaces_once(device)
    gc.collect()
    return torch.cuda.memory_allocated()


def tight_limit(program, device="cpu", share=0.6):
    """The budget in bytes that leaves `program` this share of what it takes without one."""
    torch.manual_seed(0)
    held_outside(device)  # Collects the garbage, which would count towards the peak.
    with torch.dtr.budget(NEVER_REACHED, device=device):
        program()
    floor = held_outside(device)
    return floor + int(share * (torch.dtr.stats().peak_bytes - floor))


def assert_exact_under_budget(program, device="cpu", share=0.6):
    """`program` equals stock, with replays, at this share of its peak and without exceeding it."""

    @contextlib.contextmanager
    def tight():
        # Measured after the run on stock, since on CUDA a budget counts what that returned.
        limit = tight_limit(program, device, share)
        seed()
        with torch.dtr.budget(limit, device=device):
            yield
        assert torch.dtr.stats().peak_bytes <= limit

    return assert_matches_stock(program, tight())


def assert_exact(program, device="cpu", share=0.6):
    """`program` equals stock both in check mode and under a real budget."""
    with repeatable(device):
        assert_matches_stock(program)
        return assert_exact_under_budget(program, device, share)


def repeatable(device):
    """Make stock PyTorch agree with itself from run to run, which on CUDA it must be told to."""
    return deterministic_algorithms(device == "cuda")


@contextlib.contextmanager
def deterministic_algorithms(wanted):
    if not wanted or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
