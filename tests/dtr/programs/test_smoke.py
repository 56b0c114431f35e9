"""The first things to try on a new machine. They take seconds, and need no library but torch."""

import pytest
import torch
from support import assert_matches_stock, assert_replayed
from training import batch, loss_of, network, repeatable, state_of, tight_limit


def step(device):
    model = network(device)
    loss_of(model, batch(device)).backward()
    return state_of(model)


def test_a_step_keeps_to_its_budget(device):
    limit = tight_limit(lambda: step(device), device)
    with torch.dtr.budget(limit, device=device):
        step(device)
    assert_replayed()
    assert torch.dtr.stats().peak_bytes <= limit


def test_every_replay_gives_the_bits_of_stock(device):
    with repeatable(device):
        assert_matches_stock(lambda: step(device))


def test_an_impossible_budget_raises(device):
    with pytest.raises(torch.OutOfMemoryError), torch.dtr.budget("1MiB", device=device):
        torch.ones(2**20, device=device)
