"""`torch.compile`, whose kernels read and write through raw pointers."""

import contextlib

import pytest
import torch
import torch._functorch.config
import torch.nn.functional as F
from support import (
    assert_matches_stock,
    assert_replayed,
    assert_replayed_some,
    assert_same,
    has_values,
    seed,
)
from torch import nn
from torch.dtr._hooks.compiled import twin
from training import WIDTH, assert_exact, batch, network, repeatable, state_of, tight_limit


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def as_wholes(monkeypatch):
    """As if every graph had a kernel whose writes are not known."""
    monkeypatch.setattr(twin, "of", lambda graph: "the test says so")


@pytest.fixture(params=["inductor::", "compiled graph"], ids=["by kernels", "as wholes"])
def recipes(request):
    """Each way to run a graph, as the start of the name of its recipes."""
    if request.param == "compiled graph":
        request.getfixturevalue("as_wholes")
    return request.param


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


def test_compiled_kernel_writes_to_an_evicted_input(device, recipes):
    compiled = torch.compile(double_in_place, fullgraph=True)

    def program():
        x = batch(device).exp()
        before = x.sin()
        result = compiled(x)
        return before, result.cos(), x.cos(), x

    assert_matches_stock(program)


def test_compiled_kernel_writes_to_a_tensor_from_before_the_block(device, recipes):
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


class Block(nn.Module):
    """With a random seed, and with writes to its inputs: the running statistics."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.norm = nn.BatchNorm1d(WIDTH)

    def forward(self, x):
        return x + self.down(F.dropout(F.gelu(self.up(self.norm(x))), 0.1))


def train(model, sizes, device="cpu"):
    for rows in sizes:
        model.zero_grad()
        model(
            torch.randn(rows, WIDTH, device=device, requires_grad=True)
        ).square().mean().backward()
    return state_of(model)


def test_compiled_blocks_are_replayed_at_any_size_and_never_recompiled(device, recipes):
    def program():
        model = nn.Sequential(*(Block() for _ in range(12))).to(device)
        for block in model:
            block.compile(dynamic=True, fullgraph=True)
        state = train(model, (1000, 1200, 900), device)
        # On the double, Triton's kernels leave whatever was in their memory.
        return state if has_values(device) else None

    with repeatable(device):
        program()
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_exact(program, device, share=0.4)
    assert_replayed_some(recipes)


@torch._functorch.config.patch(activation_memory_budget=0.5)
def test_a_whole_model_with_graph_breaks_that_saves_less(recipes):
    weight = torch.randn(WIDTH, WIDTH, requires_grad=True)

    def layer(x):
        x = gate(x, weight).sin()
        torch._dynamo.graph_break()
        return gate(x, weight).sin()

    @torch.compile
    def model(x):
        for _ in range(8):
            x = layer(x)
        return x

    x = torch.randn(1024, WIDTH, requires_grad=True)
    assert_exact(lambda: torch.autograd.grad(model(x).sum(), [x, weight]))
    assert_replayed_some(recipes)


@pytest.fixture
def deep(device):
    """A model that is one graph, and a program that trains it."""

    def program():
        model = nn.Sequential(*(Block() for _ in range(10))).to(device)
        model.forward = torch.compile(model.forward, fullgraph=True)
        state = train(model, (1024, 1024), device)
        return state if has_values(device) else None

    with repeatable(device):
        program()
    return program


def test_one_graph_fits_in_a_part_of_what_it_saves(deep, device):
    assert_exact(deep, device, share=0.4)
    assert_replayed_some("inductor::")


def test_a_compiled_backward_after_the_block_keeps_to_its_limit():
    model = nn.Sequential(*(Block() for _ in range(10)))
    model.forward = torch.compile(model.forward, fullgraph=True)
    x = torch.randn(1024, WIDTH, requires_grad=True)

    def gradients(block):
        seed()
        with block:
            loss = model(x).square().mean()
        return torch.autograd.grad(loss, [x, *model.parameters()])

    expected = gradients(contextlib.nullcontext())
    limit = tight_limit(lambda: gradients(contextlib.nullcontext()), share=0.4)
    assert_same(gradients(torch.dtr.budget(limit)), expected)
    assert_replayed_some("inductor::")
    assert torch.dtr.stats().peak_bytes <= limit


def test_a_graph_on_checkpointed_tensors_outside_a_block_is_one_recipe():
    compiled = torch.compile(gate, fullgraph=True)
    x, weight = batch(), torch.randn(WIDTH, WIDTH)
    expected = compiled(x, weight)
    result = compiled(x.checkpoint(), weight)
    assert torch.dtr.evict(result)
    assert_same(result.decheckpoint(), expected)


def test_one_call_that_cannot_fit_says_why_and_what_to_do(as_wholes):
    compiled = torch.compile(gate, fullgraph=True)
    x, weight = batch(), torch.randn(WIDTH, WIDTH, requires_grad=True)
    compiled(x, weight)
    advice = "(?s)cannot be met.*torch.compile.*the test says so.*block.compile.*memory_budget"
    with pytest.raises(torch.OutOfMemoryError, match=advice), torch.dtr.budget(1.5 * x.nbytes):
        compiled(x, weight)


def test_a_graph_around_an_operator_with_state_is_kept(recipes):
    state = {"calls": 0}

    @torch.library.custom_op("dtr_compiled::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        state["calls"] += 1
        return x * state["calls"]

    count.register_fake(torch.empty_like)
    compiled = torch.compile(lambda x: count(x), fullgraph=True)

    def program():
        state["calls"] = 0
        return [compiled(batch().sin()).cos() + 1 for _ in range(3)], state["calls"]

    assert_matches_stock(program)
    name = recipes if recipes == "compiled graph" else "dtr_compiled::count"
    assert "other results" in torch.dtr.stats().kept[name]
