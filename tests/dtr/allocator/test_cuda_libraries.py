"""What cuDNN, cuSOLVER and NCCL do behind an operator's back."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, assert_replayed, assert_same
from torch import nn
from training import held_outside

import double

MIB = 1 << 20
UNIT = 16 * MIB
WITH_WORKSPACE, WITHOUT_WORKSPACE = 0, 1


def on_double(**card):
    return pytest.mark.double(skip_copies_over=4096, **card)


def convolution():
    return nn.Conv2d(32, 32, 3).cuda(), torch.empty(32, 32, 64, 64, device="cuda")


def room(units):
    return torch.cuda.memory_allocated() + units * UNIT


@on_double(memory=3000, workspace=4096)
def test_a_workspace_too_large_for_the_card_is_done_without():
    layer, x = convolution()
    with torch.dtr.budget("100%"):
        y = layer(x)
        assert double.last_engine() == WITHOUT_WORKSPACE
        assert torch.dtr.evict(y)
        y.sum().backward()
    assert_replayed("aten::convolution")


@on_double(workspace=512)
@pytest.mark.parametrize("benchmark", [False, True])
def test_a_budget_does_not_replace_the_engine_of_stock(benchmark):
    torch.backends.cudnn.benchmark = benchmark
    layer, x = convolution()
    layer(x)
    assert double.last_engine() == WITH_WORKSPACE
    with pytest.raises(torch.OutOfMemoryError, match="512"), torch.dtr.budget(room(8)):
        layer(x)
    layer(x)
    assert double.last_engine() == WITH_WORKSPACE


@on_double(workspace=512)
def test_benchmarking_within_a_budget_times_what_fits():
    torch.backends.cudnn.benchmark = True
    layer, x = convolution()
    with torch.dtr.budget(room(8)):
        layer(x)
    assert double.last_engine() == WITHOUT_WORKSPACE


@on_double(memory=1000, workspace=512)
def test_a_replay_on_autograds_thread_runs_the_engine_of_the_first_run():
    layer, x = convolution()
    ballast = torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
    engines = []
    with torch.dtr.budget("100%"):
        y = layer(x)
        assert double.last_engine() == WITHOUT_WORKSPACE
        del ballast
        y.register_hook(lambda _: engines.append(double.last_engine()))
        loss = y.sin().sum()
        assert torch.dtr.evict(y)
        loss.backward()
    assert_replayed("aten::convolution")
    assert engines == [WITHOUT_WORKSPACE]


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("function", "backward"),
    [
        (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), "upsample_bilinear2d"),
        (lambda x: F.pad(x, (1, 1, 1, 1), mode="reflect"), "reflection_pad2d"),
        (lambda x: F.adaptive_avg_pool2d(x, 5), "_adaptive_avg_pool2d"),
        (lambda x: F.conv2d(x, x.new_ones(4, 4, 3, 3)), "convolution"),
    ],
)
def test_gradients_that_are_summed_by_atomics_are_kept(function, backward):
    x = torch.rand(4, 4, 16, 16, device="cuda", requires_grad=True)
    with torch.dtr.check():
        function(x.sin()).cos().sum().backward()
    assert_replayed("aten::sin")
    assert "race" in torch.dtr.stats().kept[f"aten::{backward}_backward"]


@pytest.mark.cuda
def test_the_history_holds_no_gradient_that_a_racing_kernel_made():
    def peak(block):
        y = torch.rand(4, 4, 512, 512, device="cuda", requires_grad=True)
        for _ in range(12):
            y = F.pad(y, (1, 1, 1, 1), mode="reflect").sin()
        torch.cuda.reset_peak_memory_stats()
        with block:
            y.sum().backward()
        return torch.cuda.max_memory_allocated()

    assert peak(torch.dtr.budget("100%")) <= peak(contextlib.nullcontext()) + UNIT


@pytest.mark.gpu
def test_eig_may_overwrite_its_argument():
    def program():
        x = torch.rand(64, 64, device="cuda").sin().mT
        before = x + 1
        return torch.linalg.eigvals(x), before.cos(), x.cos()

    assert_matches_stock(program)


@pytest.mark.gpu
def test_a_replay_does_not_reseed_the_dropout_of_recurrent_layers():
    layer = nn.LSTM(32, 32, num_layers=2, dropout=0.5).cuda()

    def program():
        x = F.dropout(torch.ones(8, 4, 32, device="cuda"))
        first = layer(x)[0]
        return first, layer(F.dropout(x).sin())[0]

    assert_matches_stock(program)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.filterwarnings("ignore:RNN module weights")
def test_recurrent_layers_take_weights_that_were_evicted(kind, autocast):
    layer = nn.utils.parametrizations.weight_norm(kind(32, 32).cuda(), "weight_hh_l0")
    x = torch.rand(8, 4, 32, device="cuda")
    with torch.dtr.check():
        with torch.autocast("cuda", enabled=autocast):
            y = layer(x.sin())[0]
        y.float().sum().backward()
    assert_replayed("aten::sin")
    assert all(parameter.grad is not None for parameter in layer.parameters())


@pytest.mark.gpu
@pytest.mark.skipif("torch.cuda.device_count() < 2", reason="needs two CUDA devices")
def test_data_parallel_broadcasts_what_was_evicted():
    x = torch.rand(1024, device="cuda:0")
    with torch.dtr.check():
        y = x.sin()
        assert torch.dtr.is_evicted(y)
        copies = nn.parallel.comm.broadcast(y, [0, 1])
        coalesced = nn.parallel.comm.broadcast_coalesced([x.cos(), x.tan()], [0, 1])
    assert_replayed("aten::sin", "aten::cos")
    assert_same([copies[1], *coalesced[1]], [z.to("cuda:1") for z in (x.sin(), x.cos(), x.tan())])


@pytest.mark.cuda
def test_what_is_given_to_nccl_is_restored_and_kept():
    x = torch.rand(1024, device="cuda")
    with torch.dtr.check():
        y = x.sin()
        assert torch.dtr.is_evicted(y)
        with pytest.raises(TypeError):  # After our guard, and before NCCL, which needs a GPU.
            torch._C._broadcast([y], "no devices")
        assert not torch.dtr.evict(y)
    assert_replayed("aten::sin")


@pytest.mark.double(env={"TORCH_CUBLAS_WORKSPACE_CACHE": "0"})
def test_products_fit_beside_a_workspace_that_is_not_cached():
    weight = torch.randn(256, 256, device="cuda", requires_grad=True)
    x = torch.randn(8192, 256, device="cuda")
    limit = held_outside("cuda") + (32 << 20) + 8 * x.nbytes
    with torch.dtr.budget(limit, device="cuda", offload=False):
        for _ in range(24):
            x = (x @ weight).tanh()
        x.sum().backward()
    assert_replayed("aten::mm")
    assert torch.dtr.stats().peak_bytes <= limit
