"""Long histories are replayed and freed without recursion, and none outlives its use."""

import gc
import subprocess
import sys
import weakref

import pytest
import torch
from support import assert_matches_stock, assert_replayed

# On a thread with a small stack, and in a process of its own, since an overflow would end it.
CHAINS = """
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

LENGTH = 100_000

def chain(step, x=None):
    # The history is worth its bytes for as long as the links live.
    links = [torch.zeros(640) if x is None else x]
    for _ in range(LENGTH):
        links.append(step(links[-1]))
    x = links[-1]
    assert torch.dtr.stats().history_length >= LENGTH, torch.dtr.stats()
    assert torch.dtr.evict(x)
    return x

def main():
    with torch.dtr.budget("1GiB"):
        for step in (lambda x: x + 1, lambda x: x.clone().add_(1)):
            replays = torch.dtr.stats().rematerializations
            x = chain(step)
            assert (x == LENGTH).all()
            assert torch.dtr.stats().rematerializations - replays >= LENGTH
            del x
            assert torch.dtr.stats().history_length == 0, torch.dtr.stats()
        left_to_the_end = chain(lambda x: x + 1)
    assert left_to_the_end.tolist() == [LENGTH] * 640

threading.stack_size(512 * 1024)
ThreadPoolExecutor(1).submit(main).result()

left_to_the_interpreter = chain(lambda x: x + 1, torch.zeros(640).checkpoint())
"""


def test_chains_of_100_000_operators():
    run = subprocess.run(
        [sys.executable, "-c", CHAINS], capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr


def test_replay_of_a_chain_frees_as_it_goes(device):
    held = torch.cuda.memory_allocated() if device == "cuda" else 0

    def program():
        x = torch.zeros(2**14, device=device)
        for _ in range(200):
            x = x + 1
        torch.dtr.evict(x)
        return x.sum().item()

    assert_matches_stock(program, torch.dtr.budget(held + 4 * 2**16))
    assert torch.dtr.stats().peak_bytes <= held + 4 * 2**16


def test_shared_ancestors_are_replayed_once():
    """Each level uses the one before twice, so a replay that forgets takes 2**60 calls."""
    with torch.dtr.budget("1GiB"):
        x = torch.ones(64)
        for _ in range(60):
            x = x * 0.25 + x * 0.75
        assert torch.dtr.evict(x)
        assert x.tolist() == [1.0] * 64
    assert_replayed()
    assert torch.dtr.stats().rematerializations <= 3 * 60 + 2


def test_history_ends_with_its_last_tensor(device):
    with torch.dtr.check():
        x = torch.randn(64, device=device)
        values, indices = x.sin().mul_(2).sort()
        view = values[1:]
        del x, values, indices
        assert torch.dtr.stats().history_length >= 4
        assert view.tolist() == sorted(view.tolist())
        del view
        assert torch.dtr.stats().history_length == 0
    assert_replayed()


def test_history_keeps_no_tensor_or_graph_alive():
    with torch.dtr.check():
        leaf = torch.randn(64, requires_grad=True)
        hidden = leaf.sin()
        result = hidden.cos().detach()
        references = [weakref.ref(leaf), weakref.ref(hidden)]
        del leaf, hidden
        gc.collect()
        assert [reference() for reference in references] == [None, None]
        assert result.min() > 0.5
    assert_replayed("aten::sin", "aten::cos")


def test_plain_input_deleted_before_the_replay(device):
    existing = [torch.arange(64.0, device=device) for _ in range(2)]

    def program():
        result = existing.pop().sin()
        return [torch.full([64], -1.0, device=device).tolist() for _ in range(4)], result

    assert_matches_stock(program)


@pytest.mark.parametrize("carried", ["nothing", "a running loss", "every loss"])
def test_history_does_not_grow_with_the_steps(carried, device):
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4))).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    lengths, total, losses = [], 0, []
    with torch.dtr.budget("1GiB"):
        for _ in range(120):
            optimizer.zero_grad()
            hidden = model(torch.randn(64, 64, device=device))
            loss = hidden.square().mean()
            torch.dtr.evict(hidden)
            loss.backward()
            optimizer.step()
            if carried == "a running loss":
                total += loss.detach()
            elif carried == "every loss":
                losses.append(loss.detach())
            lengths.append(torch.dtr.stats().history_length)
    assert_replayed()
    assert max(lengths[60:]) <= max(lengths[:60]), lengths
