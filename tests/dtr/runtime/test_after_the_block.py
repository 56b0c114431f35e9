"""The limit holds however a block ends. See Note [After the block]."""

import contextlib
import os
import signal

import pytest
import torch
from support import assert_replayed, assert_same
from torch import nn
from training import held_outside

ROWS, WIDTH, DEPTH = 2048, 64, 24
UNIT = 4 * ROWS * WIDTH


@pytest.fixture
def model(device):
    layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(DEPTH))
    return nn.Sequential(*layers).to(device)


def room(device, units=8):
    return held_outside(device) + units * UNIT


def gradients(model, loss, **options):
    return torch.autograd.grad(loss, list(model.parameters()), **options)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, torch.OutOfMemoryError])
def test_an_exception_replays_nothing(model, device, error):
    x = torch.rand(ROWS, WIDTH, device=device)
    model(x)  # For the workspace of cuBLAS.
    limit = room(device)
    with pytest.raises(error), torch.dtr.budget(limit, device=device):
        loss = model(x).sum()
        raise error
    stats = torch.dtr.stats()
    assert stats.evictions > 0 and stats.rematerializations == 0 and stats.peak_bytes <= limit
    del loss
    assert not torch.dtr._C.is_active()


@pytest.mark.parametrize("units", [8, DEPTH + 2], ids=["tight", "the forward pass fits"])
@pytest.mark.parametrize("passes", [1, 2])
def test_a_block_around_the_forward_pass_holds_for_backward(model, device, units, passes):
    x = torch.rand(ROWS, WIDTH, device=device)
    expected = [g.cpu() for g in gradients(model, model(x).square().sum())]
    limit = room(device, units)
    with torch.dtr.budget(limit, device=device):
        loss = model(x).square().sum()
    for left in reversed(range(passes)):
        actual = [g.cpu() for g in gradients(model, loss, retain_graph=left > 0)]
        assert_same(actual, expected)
    assert_replayed("aten::tanh")
    assert torch.dtr.stats().peak_bytes <= limit
    assert not torch.dtr._C.is_active()


def test_two_forward_blocks_share_the_limit():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(12)))
    x, losses, saved = torch.rand(ROWS, WIDTH), [], []
    for _ in range(2):
        with torch.dtr.budget(8 * UNIT):
            y = x
            for layer in model:
                saved.append(y := layer(y))
            losses.append(y.sum())
    assert sum(not torch.dtr.is_evicted(each) for each in saved) <= 8
    assert_same(gradients(model, losses[0]), gradients(model, model(x).sum()))
    assert_replayed("aten::tanh")


def test_what_fits_becomes_ordinary():
    x = torch.rand(ROWS, WIDTH)
    with torch.dtr.budget(4 * UNIT, deterministic=True):
        results = [x * i for i in range(8)]
    assert results[0].is_checkpoint() and torch.dtr.is_evicted(results[0])
    del results[2:]
    assert_same(results, [x * 0, x * 1])
    assert_replayed("aten::mul")
    assert not results[0].is_checkpoint() and not torch.dtr._C.is_active()


def test_code_after_the_block_is_not_refused_and_the_peak_is_true():
    x = torch.rand(ROWS, WIDTH)
    with torch.dtr.budget(4 * UNIT):
        results = [x * i for i in range(8)]
    with pytest.warns(UserWarning, match="the block has ended"):
        together = torch.cat(results)
    assert torch.dtr.stats().peak_bytes >= 16 * UNIT
    assert_same(together, torch.cat([x * i for i in range(8)]))
    assert_replayed("aten::mul")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_replays_nothing_and_the_child_replays_what_it_reads():
    x = torch.rand(512, 512)
    expected = (x @ x).sum(0).tolist()  # With every thread, which the child does not inherit.
    with torch.dtr.budget("1GiB"):
        y = (x @ x).sum(0)
        assert torch.dtr.evict(y)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            with contextlib.suppress(BaseException):
                os._exit(0 if y.tolist() == expected else 1)
            os._exit(2)
        assert torch.dtr.is_evicted(y) and torch.dtr.stats().rematerializations == 0
    assert os.waitpid(child, 0)[1] == 0
    assert_replayed("aten::mm")


def test_a_function_without_gradients_leaves_no_backward_pass_due():
    class Product(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, weight: x @ weight)

    weight = nn.Parameter(torch.randn(WIDTH, WIDTH))
    with torch.no_grad(), torch.dtr.budget(room("cpu")):
        result = Product.apply(torch.randn(ROWS, WIDTH), weight).tanh()
    assert not result.is_checkpoint()
