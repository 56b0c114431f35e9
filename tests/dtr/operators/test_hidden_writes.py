"""Operators that write to arguments which their schemas call read-only write exactly once."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, skip_on_the_double
from torch import nn

aten = torch.ops.aten


def gathered(x, mean, var):
    local = [stat[None] for stat in torch.batch_norm_stats(x, 1e-5)]
    return torch.batch_norm_gather_stats(x, *local, mean, var, 0.1, 1e-5, 50)


def gathered_with_counts(x, mean, var):
    local = [stat[None] for stat in torch.batch_norm_stats(x, 1e-5)]
    counts = x.new_full([1], 50)
    return torch.batch_norm_gather_stats_with_counts(x, *local, mean, var, 0.1, 1e-5, counts)


def with_out(x, w, mean, var):
    out = tuple(x.new_empty(0) for _ in range(3))
    return torch.native_batch_norm(x, w, w, mean, var, True, 0.1, 1e-5, out=out)


# Functions of an input, a weight, a running mean and a running variance.
ANYWHERE = {
    "batch_norm": lambda x, w, m, v: F.batch_norm(x, m, v, w, w, training=True),
    "instance_norm": lambda x, w, m, v: F.instance_norm(x, m, v, w, w),
    "native_batch_norm": lambda x, w, m, v: aten.native_batch_norm(x, w, w, m, v, True, 0.1, 1e-5),
    "native_batch_norm.out": with_out,
    "_native_batch_norm_legit": lambda x, w, m, v: aten._native_batch_norm_legit(
        x, w, w, m, v, True, 0.1, 1e-5
    ),
    "_batch_norm_impl_index": lambda x, w, m, v: aten._batch_norm_impl_index(
        x, w, w, m, v, True, 0.1, 1e-5, True
    )[0],
    "_batch_norm_with_update": lambda x, w, m, v: aten._batch_norm_with_update(
        x, w, w, m, v, 0.1, 1e-5
    )[:3],
    "batch_norm_update_stats": lambda x, w, m, v: aten.batch_norm_update_stats(x, m, v, 0.1),
}
CUDA_ONLY = {
    "cudnn_batch_norm": lambda x, w, m, v: aten.cudnn_batch_norm(x, w, w, m, v, True, 0.1, 1e-5)[0],
    "batch_norm_gather_stats": lambda x, w, m, v: gathered(x, m, v),
    "batch_norm_gather_stats_with_counts": lambda x, w, m, v: gathered_with_counts(x, m, v),
}

MODULES = {
    "BatchNorm1d": (lambda: nn.BatchNorm1d(3), (4, 3)),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(3), (4, 3, 5, 5)),
    "BatchNorm3d": (lambda: nn.BatchNorm3d(3), (2, 3, 2, 2, 2)),
    "cumulative average": (lambda: nn.BatchNorm1d(3, momentum=None), (4, 3)),
    "no running statistics": (lambda: nn.BatchNorm1d(3, track_running_stats=False), (4, 3)),
    "InstanceNorm1d": (lambda: nn.InstanceNorm1d(3, track_running_stats=True), (4, 3, 5)),
    "spectral norm": (lambda: nn.utils.spectral_norm(nn.Linear(3, 3)), (4, 3)),
}


def check_statistics(operator, managed, device):
    existing = [(torch.zeros(3, device=device), torch.ones(3, device=device)) for _ in range(2)]

    def program():
        mean, var = [stat + 0 for stat in existing.pop()] if managed else existing.pop()
        results = []
        for _ in range(3):
            x, weight = torch.randn(2, 3, 5, 5, device=device), torch.randn(3, device=device)
            results.append([mean * var, operator(x, weight, mean, var)])
            results.append(F.batch_norm(x, mean, var, training=False))
        return results, mean, var

    assert_matches_stock(program)


@pytest.mark.parametrize("managed", [False, True], ids=["plain", "managed"])
@pytest.mark.parametrize("name", ANYWHERE)
def test_running_statistics(name, managed, device):
    check_statistics(ANYWHERE[name], managed, device)


@pytest.mark.cuda
@pytest.mark.parametrize("managed", [False, True], ids=["plain", "managed"])
@pytest.mark.parametrize("name", CUDA_ONLY)
def test_running_statistics_of_cuda_operators(name, managed):
    check_statistics(CUDA_ONLY[name], managed, "cuda")


@pytest.mark.parametrize("name", MODULES)
def test_training_and_evaluation_in_turn(name, device):
    if name == "cumulative average":
        skip_on_the_double(device, "a value decides what runs next")
    make, shape = MODULES[name]

    def program():
        module, results = make().to(device), []
        for training in (True, False, True, False):
            x = torch.randn(shape, device=device, requires_grad=True)
            y = module.train(training)(x.sin())
            results.append((y, torch.autograd.grad(y.cos().sum(), [x, *module.parameters()])))
        return results, module.state_dict()

    assert_matches_stock(program)


def test_embedding_renormalises_its_weight_once(device):
    def program():
        weight = torch.randn(9, 4, device=device)
        before = weight * 2
        rows = F.embedding(torch.arange(5, device=device), weight, max_norm=0.5)
        return before, rows, weight

    assert_matches_stock(program)


def test_fake_quantisation_moves_its_observer_once(device):
    def program():
        on = torch.ones(1, dtype=torch.long, device=device)
        low, high, scale = (torch.full([1], value, device=device) for value in (-1.0, 1.0, 1.0))
        state = low, high, scale, torch.zeros(1, dtype=torch.int, device=device)
        batches = [torch.randn(20, device=device) for _ in range(3)]
        quantise = torch.fused_moving_avg_obs_fake_quant
        return [quantise(x, on, on, *state, 0.1, 0, 255, 0) for x in batches], state

    assert_matches_stock(program)
