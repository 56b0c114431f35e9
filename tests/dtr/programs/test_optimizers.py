"""Whole training loops inside one block."""

import pytest
import torch
from support import assert_replayed, assert_same, random_state
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from training import (
    BATCH,
    NEVER_REACHED,
    WIDTH,
    assert_exact,
    batch,
    loss_of,
    network,
    repeatable,
    state_of,
    tight_limit,
)

OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, lr=0.01, momentum=0.9, nesterov=True),
    "adamw": lambda weights: torch.optim.AdamW(weights, foreach=False),
    "adamw-foreach": lambda weights: torch.optim.AdamW(weights, foreach=True),
    "adamw-fused": lambda weights: torch.optim.AdamW(weights, fused=True),
}


def step(model, optimizer, device):
    optimizer.zero_grad()
    loss = loss_of(model, batch(device))
    loss.backward()
    optimizer.step()
    return loss.item()


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_optimizer_and_schedule(kind, device):
    def program():
        model = network(device)
        optimizer = OPTIMIZERS[kind](model.parameters())
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 3)
        losses = []
        for _ in range(3):
            losses.append(step(model, optimizer, device))
            schedule.step()
        return losses, state_of(model), optimizer.state_dict()

    assert_exact(program, device)


@pytest.mark.parametrize("made", ["before the block", "in the block"])
def test_a_thousand_steps_stay_flat(made, device):
    def train(model, steps, watch=lambda: None):
        optimizer = torch.optim.Adam(model.parameters())
        # A running mean kept as a tensor is the usual way for history to outlive its step.
        mean, losses = torch.zeros_like(batch(device)), []
        for _ in range(steps):
            losses.append(step(model, optimizer, device))
            mean = 0.9 * mean + 0.1 * model[-1].bias.detach()
            watch()
        return losses, mean, state_of(model), random_state()

    def small():
        torch.manual_seed(0)
        return network(device, depth=4)

    seen = []
    with repeatable(device):
        limit = tight_limit(lambda: train(small(), 2), device, share=0.8)
        model = small() if made == "before the block" else None
        with torch.dtr.budget(limit, device=device, deterministic=True):
            actual = train(model or small(), 1000, lambda: seen.append(torch.dtr.stats()))
        assert_same(actual, train(small(), 1000))

    assert_replayed()
    early, late = seen[100:300], seen[-200:]
    assert seen[-1].peak_bytes <= limit
    assert max(s.history_length for s in late) <= 1.5 * max(s.history_length for s in early)
    early_replays, late_replays = (
        steps[-1].rematerializations - steps[0].rematerializations for steps in (early, late)
    )
    assert 0 < late_replays <= 1.5 * early_replays


@pytest.mark.ignores_values
def test_memory_stays_flat_when_the_budget_is_never_reached(device):
    model = network(device, depth=2)
    optimizer = torch.optim.Adam(model.parameters())
    seen = []
    with torch.dtr.budget(NEVER_REACHED, device=device):
        for _ in range(300):
            step(model, optimizer, device)
            seen.append(torch.dtr.stats())

    early, late = seen[:100], seen[-100:]
    assert late[-1].peak_bytes <= 1.1 * early[-1].peak_bytes
    assert max(s.history_length for s in late) <= 1.5 * max(s.history_length for s in early)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradient_accumulation(set_to_none, device):
    def program():
        model = network(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad(set_to_none)
            for _ in range(3):
                (loss_of(model, batch(device)) / 3).backward()
            optimizer.step()
        return state_of(model)

    assert_exact(program, device)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("clip", [torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_])
def test_gradient_clipping(clip, foreach, device):
    def program():
        model = network(device)
        loss_of(model, batch(device)).backward()
        return clip(model.parameters(), 0.01, foreach=foreach), state_of(model)

    assert_exact(program, device)


def test_optimizer_that_calls_a_closure(device):
    def program():
        model, inputs = network(device), batch(device)
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, history_size=2)

        def closure():
            optimizer.zero_grad()
            loss = loss_of(model, inputs)
            loss.backward()
            return loss

        return optimizer.step(closure), state_of(model)

    assert_exact(program, device, share=0.7)


def test_optimizer_step_during_backward(device):
    """Weights change while replays of the layers before them are still to come."""

    def update(weight):
        weight.data.sub_(weight.grad, alpha=0.1)
        weight.grad = None

    def program():
        model = network(device)
        for weight in model.parameters():
            weight.register_post_accumulate_grad_hook(update)
        outputs = []
        for _ in range(2):
            outputs.append(model(batch(device)))
            outputs[-1].square().mean().backward()
        return outputs, state_of(model)

    assert_exact(program, device)


def test_averaged_weights(device):
    def program():
        model = network(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
        for _ in range(3):
            step(model, optimizer, device)
            average.update_parameters(model)
        return state_of(average)

    assert_exact(program, device)


@pytest.mark.parametrize("optimizer_class", [torch.optim.SGD, torch.optim.SparseAdam])
def test_sparse_gradients(optimizer_class, device):
    def program():
        table, model = torch.nn.Embedding(300, WIDTH, sparse=True).to(device), network(device)
        optimizer = optimizer_class(table.parameters(), lr=0.1)
        looked_up = []
        for _ in range(2):
            optimizer.zero_grad()
            looked_up.append(table(torch.randperm(300, device=device)[:BATCH]))
            loss_of(model, looked_up[-1]).backward()
            optimizer.step()
        assert table.weight.grad.is_sparse
        return looked_up, state_of(table), state_of(model)

    assert_exact(program, device)
