"""`torch.compile`, whose kernels read and write through raw pointers."""

import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same
from training import WIDTH, assert_exact, batch, network, state_of


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def gate(x, weight):
    return (x @ weight).sigmoid() * x


def double_in_place(x):
    x.mul_(2)
    return x + 1


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_compiled_regions_between_eager_layers(backend, device):
    compiled = torch.compile(gate, backend=backend, fullgraph=True)

    def program():
        model = network(device)
        weight = torch.randn(WIDTH, WIDTH, device=device, requires_grad=True)
        optimizer = torch.optim.SGD([weight, *model.parameters()], lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            early = compiled(model[:3](batch(device)), weight)
            model[6:](compiled(model[3:6](early), weight)).square().mean().backward()
            optimizer.step()
        return early, weight.grad, state_of(model)

    assert_exact(program, device, share=0.7)


def test_compiled_kernel_writes_to_an_evicted_input(device):
    compiled = torch.compile(double_in_place, fullgraph=True)

    def program():
        x = batch(device).exp()
        before = x.sin()
        result = compiled(x)
        return before, result.cos(), x.cos(), x

    assert_matches_stock(program)


def test_compiled_kernel_writes_to_a_tensor_from_before_the_block(device):
    compiled = torch.compile(double_in_place, fullgraph=True)
    x = batch(device)
    expected = x.sin(), (x * 2).sin()
    with torch.dtr.check():
        before = x.sin()
        compiled(x)
        actual = before, x.sin()
    assert_replayed("aten::sin")
    assert_same(actual, expected)


def test_compiling_inside_the_block(device):
    compiled = torch.compile(double_in_place, fullgraph=True)
    source = batch(device)
    with torch.dtr.check():
        actual = compiled(source.exp()).sin()
    assert_replayed("aten::exp")
    assert_same(actual, compiled(source.exp()).sin())


def test_block_inside_a_compiled_function(device):
    def function(x):
        with torch.dtr.check():
            return x.sin().cos()

    source = batch(device)
    assert_same(torch.compile(function, backend="aot_eager")(source), source.sin().cos())
    assert_replayed("aten::sin")
