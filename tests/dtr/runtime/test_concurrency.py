"""Python threads, data loaders and nested blocks."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same
from torch.utils.data import DataLoader, TensorDataset
from training import (
    BATCH,
    NEVER_REACHED,
    WIDTH,
    assert_exact,
    batch,
    held_outside,
    loss_of,
    network,
    state_of,
    tight_limit,
)

PATIENCE = 60


def test_threads_train_their_own_models(device):
    barrier = threading.Barrier(3, timeout=PATIENCE)

    def train(model, inputs):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(5):
            optimizer.zero_grad()
            loss = loss_of(model, inputs)
            barrier.wait()  # All graphs are alive at once, so the peak does not depend on luck.
            loss.backward()
            optimizer.step()
        return state_of(model)

    def program():
        # Without dropout: threads would draw from the one generator in any order.
        models = [network(device).eval() for _ in range(barrier.parties)]
        with ThreadPoolExecutor(barrier.parties) as pool:
            return list(pool.map(train, models, [batch(device) for _ in models]))

    assert_exact(program, device, share=0.7)


def test_threads_read_the_same_evicted_tensors(device):
    def program():
        chain = [batch(device)]
        for _ in range(10):
            chain.append(chain[-1].sin() + 0.1)
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda tensor: tensor[:2].tolist(), chain * 8))

    assert_matches_stock(program)


def test_replays_leave_another_threads_random_numbers_alone(device):
    def program():
        noise = batch(device)
        with ThreadPoolExecutor(1) as pool:
            drawn = pool.submit(lambda: [torch.rand(8, device=device).tolist() for _ in range(300)])
            sums = [noise.sum().item() for _ in range(300)]
        return drawn.result(), sums

    assert_matches_stock(program)


def test_blocks_of_two_threads_may_end_in_any_order(device):
    source = batch(device)
    entered, first_ended = threading.Event(), threading.Event()

    def second():
        with torch.dtr.check():
            early = source.cos()
            entered.set()
            assert first_ended.wait(PATIENCE)
            late = early.exp()
            assert torch.dtr.is_evicted(late)
        return late

    with ThreadPoolExecutor(1) as pool:
        with torch.dtr.check():
            mine = source.sin()
            theirs = pool.submit(second)
            assert entered.wait(PATIENCE)
        first_ended.set()
    assert_same([mine, theirs.result()], [source.sin(), source.cos().exp()])
    assert_replayed()


def augment(samples):
    stacked = torch.stack([sample for (sample,) in samples])
    return stacked + 0.1 * torch.randn_like(stacked)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize("workers", [0, 2])
def test_data_loader(workers, device):
    def program():
        model = network(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        # Made in the block, so the data set itself may be evicted when the workers fork.
        data = TensorDataset(torch.randn(2 * BATCH, WIDTH).tanh())
        forked = {"multiprocessing_context": "fork", "timeout": PATIENCE} if workers else {}
        loader = DataLoader(
            data,
            BATCH,
            shuffle=True,
            collate_fn=augment,
            num_workers=workers,
            pin_memory=device == "cuda",
            **forked,
        )
        for _ in range(2):
            for inputs in loader:
                optimizer.zero_grad()
                loss_of(model, inputs.to(device, non_blocking=True)).backward()
                optimizer.step()
        return state_of(model)

    assert_exact(program, device)


@pytest.mark.parametrize("tight", ["outer", "inner"])
def test_the_tighter_of_two_nested_budgets_holds(tight, device):
    def program():
        model = network(device)
        loss_of(model, batch(device)).backward()
        return state_of(model)

    limit = tight_limit(program, device)
    outer, inner = (limit, NEVER_REACHED) if tight == "outer" else (NEVER_REACHED, limit)

    @contextlib.contextmanager
    def nested():
        with torch.dtr.budget(outer, device=device), torch.dtr.budget(inner, device=device):
            yield

    assert_matches_stock(program, nested())
    assert torch.dtr.stats().peak_bytes <= limit


def test_a_graph_may_cross_an_inner_block(device):
    def run(block):
        torch.manual_seed(0)
        model = network(device)
        with block():
            early = model[:3](batch(device))
            with block():
                middle = model[3:6](early)
            model[6:](middle).square().mean().backward()
        return early, middle, state_of(model)

    assert_same(run(torch.dtr.check), run(contextlib.nullcontext))
    assert_replayed()


def test_the_outer_budget_returns_when_an_inner_one_fails(device):
    source = batch(device)
    outer = held_outside(device) + 4 * source.nbytes
    with torch.dtr.budget(outer, device=device):
        with pytest.raises(torch.OutOfMemoryError), torch.dtr.budget("1KiB", device=device):
            source.exp()
        results = [source + i for i in range(8)]
        assert torch.dtr.stats().budget_bytes == outer
    assert_same(results, [source + i for i in range(8)])
    assert_replayed("aten::add")
