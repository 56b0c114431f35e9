"""Autograd beyond one forward and one backward."""

import itertools

import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same
from torch.autograd import forward_ad
from training import WIDTH, assert_exact, batch, loss_of, network, state_of


def test_retain_graph(device):
    def program():
        model = network(device)
        output = model(batch(device))
        output.square().mean().backward(retain_graph=True)
        output.abs().mean().backward()
        return state_of(model)

    assert_exact(program, device)


def test_double_backward(device):
    def program():
        model, inputs = network(device), batch(device).requires_grad_()
        (slope,) = torch.autograd.grad(model(inputs).tanh().sum(), inputs, create_graph=True)
        (slope.norm(dim=1) - 1).square().mean().backward()
        return slope, inputs.grad, state_of(model)

    assert_exact(program, device)


def test_forward_mode(device):
    def program():
        with forward_ad.dual_level():
            x = forward_ad.make_dual(batch(device), batch(device))
            return tuple(forward_ad.unpack_dual((x.sin() * x).softmax(1)))

    assert_matches_stock(program)


def test_tensor_hooks_and_retained_gradients(device):
    def program():
        model, seen = network(device), []
        middle = model[:4](batch(device))
        middle.retain_grad()
        middle.register_hook(lambda gradient: gradient.clamp(-1e-4, 1e-4))
        middle.register_hook(seen.append)
        model[4:](middle).square().mean().backward()
        assert len(seen) == 1
        return seen, middle.grad, state_of(model)

    assert_exact(program, device)


def test_module_hooks_run_once_each(device):
    def program():
        model, calls = network(device), []
        for layer in model:
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 0.5)
            layer.register_forward_hook(lambda _, __, out: calls.append(out.sum().item()))
            layer.register_full_backward_hook(lambda _, __, g: calls.append(g[0].sum().item()))
        loss_of(model, batch(device).requires_grad_()).backward()
        assert len(calls) == 2 * len(model)
        return calls, state_of(model)

    assert_exact(program, device)


def test_saved_tensor_hooks(device):
    def invert(tensor):
        """On CUDA, dropout saves a mask of bools."""
        return ~tensor if tensor.dtype == torch.bool else -tensor.detach()

    def program():
        model = network(device)
        with torch.autograd.graph.saved_tensors_hooks(invert, invert):
            loss = loss_of(model, batch(device))
        loss.backward()
        return state_of(model)

    assert_exact(program, device)


class NoisySwish(torch.autograd.Function):
    """Saves one tensor properly, and keeps a random one on its context."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.noise = torch.rand_like(x)
        return x * x.sigmoid() * ctx.noise

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        gate = x.sigmoid()
        return gradient * ctx.noise * gate * (1 + x * (1 - gate))


class DoubleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


class HalveInNumPy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(x.detach().cpu().numpy() / 2).to(x.device)

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(gradient.cpu().numpy() / 2).to(gradient.device)


# A replay of one of these operators would show in its result, or in the number of calls.
CALLS = []


@torch.library.custom_op("dtr_training::count", mutates_args=())
def add_call_count(x: torch.Tensor) -> torch.Tensor:
    CALLS.append(None)
    return x.tanh() + len(CALLS)


add_call_count.register_autograd(lambda ctx, gradient: gradient)


@torch.library.custom_op("dtr_training::double_", mutates_args={"x"})
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@pytest.mark.parametrize(
    "function",
    [NoisySwish.apply, DoubleInPlace.apply, HalveInNumPy.apply, add_call_count],
    ids=["function", "in-place function", "NumPy function", "custom operator"],
)
def test_user_code_between_layers(function, device):
    def program():
        CALLS.clear()
        model, x = network(device), batch(device)
        for layer, applies in zip(model, itertools.cycle([True, False, False])):
            x = function(layer(x)) if applies else layer(x)
        x.square().mean().backward()
        return x, len(CALLS), state_of(model)

    assert_exact(program, device)


def test_custom_operator_is_reported_as_kept(device):
    with torch.dtr.check():
        result = add_call_count(batch(device) + 1)
        assert not torch.dtr.is_evicted(result)
    assert_replayed("aten::add")
    assert any(name.startswith("dtr_training::count") for name in torch.dtr.stats().kept)


def test_custom_operator_that_writes(device):
    def program():
        x = batch(device).exp()
        before = x.sin()
        double_(x)
        return before, x.cos(), x

    assert_matches_stock(program)


def test_assigning_data(device):
    def program():
        model, outputs = network(device), []
        for _ in range(2):
            model.zero_grad()
            outputs.append(model(batch(device)))
            outputs[-1].square().mean().backward()
            for weight in model.parameters():
                weight.data = weight.data - 0.1 * weight.grad
        return outputs, state_of(model)

    assert_exact(program, device)


def test_assigning_data_shares_memory(device):
    def program():
        x, y = batch(device).exp(), batch(device)[:7].sin()
        from_old_x = x * 2
        x.data = y
        from_new_x = x * 2
        y.add_(1)
        return from_old_x, from_new_x, x, y

    assert_matches_stock(program)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_between_steps(mode, device):
    def program():
        model, predictions = network(device), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            loss_of(model.train(), batch(device)).backward()
            optimizer.step()
            with mode():
                predictions.append(model.eval()(batch(device)).relu_())
        return predictions, [p.is_inference() for p in predictions], state_of(model)

    assert_exact(program, device)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_replay_in_another_mode_than_the_first_run(mode, device):
    def program():
        weight = torch.randn(WIDTH, WIDTH, device=device, requires_grad=True)
        hidden = (batch(device) @ weight).tanh_()
        with mode():
            metric = hidden.abs().mul_(2)
        hidden.sum().backward()
        return metric + 1, weight.grad

    assert_matches_stock(program)


def test_autograd_still_notices_a_write_to_a_saved_tensor(device):
    with torch.dtr.check():
        saved = batch(device).requires_grad_().exp()
        saved.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            saved.sum().backward()
    assert_replayed("aten::exp")


def test_backward_after_the_block(device):
    def forward():
        torch.manual_seed(0)
        model = network(device)
        return model, loss_of(model, batch(device))

    stock, stock_loss = forward()
    with torch.dtr.check():
        model, loss = forward()
    stock_loss.backward()
    loss.backward()
    assert_replayed()
    assert_same(state_of(model), state_of(stock))
