"""DDP and FSDP2 with two processes, over gloo on the loopback interface.

One pair of processes serves all tests, as starting it takes longer than they do.
"""

import datetime
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import torch.distributed as dist
from support import assert_matches_stock
from training import BATCH, WIDTH, assert_exact, batch, loss_of, network, state_of

pytestmark = pytest.mark.skipif(
    not (dist.is_available() and dist.is_gloo_available()), reason="this torch has no gloo"
)

RANKS = 2
PATIENCE = datetime.timedelta(seconds=60)


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(RANKS, multiprocessing.get_context("spawn")) as processes:
        yield processes


@pytest.fixture
def on_every_rank(pool, tmp_path):
    def run(test, *arguments):
        meeting = (tmp_path / "meeting").as_uri()
        ranks = [pool.submit(in_group, rank, meeting, test, *arguments) for rank in range(RANKS)]
        failures = [error for rank in ranks if (error := rank.exception())]
        if failures:
            # One rank's failure breaks the other's connection: show the cause, not the effect.
            raise min(failures, key=lambda error: "gloo" in str(error))

    return run


def in_group(rank, meeting, test, *arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, PATIENCE, world_size=RANKS, rank=rank)
    try:
        test(*arguments)
    finally:
        dist.destroy_process_group()


def train(model):
    """Three steps on this rank's own data. DDP rebuilds its buckets in the second."""
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = loss_of(model, batch() + dist.get_rank())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def ddp(options):
    def program():
        model = network()
        wrapped = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.002, **options)
        return train(wrapped), state_of(model)

    assert_exact(program, share=0.7)


@pytest.mark.parametrize(
    "options", [{}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}], ids=str
)
def test_ddp(options, on_every_rank):
    on_every_rank(ddp, options)


def fsdp2(reshard):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (RANKS,))

    def program():
        model = network()
        for module in [*model, model]:
            fully_shard(module, mesh=mesh, reshard_after_forward=reshard)
        losses = train(model)
        weights = [(p.full_tensor(), p.grad.full_tensor()) for p in model.parameters()]
        return losses, weights, list(model.buffers())

    assert_exact(program, share=0.7)


@pytest.mark.xfail(
    not hasattr(torch.cpu.Stream, "record_event"),
    reason="this release's FSDP2 does not run on the CPU",
    raises=AttributeError,
)
@pytest.mark.parametrize("reshard", [True, False], ids=["weights freed", "weights kept"])
def test_fsdp2(reshard, on_every_rank):
    on_every_rank(fsdp2, reshard)


def collectives():
    def program():
        mine = batch() + dist.get_rank()
        before = mine.sin()
        pending = dist.all_reduce(mine, async_op=True)
        meanwhile = before.cos()
        pending.wait()
        gathered = [torch.zeros(BATCH, WIDTH) for _ in range(RANKS)]
        dist.all_gather(gathered, meanwhile)
        dist.broadcast(meanwhile, src=0)
        return before, mine.exp(), meanwhile.exp(), torch.cat(gathered)

    assert_matches_stock(program)


def test_collectives_write_to_evicted_tensors(on_every_rank):
    on_every_rank(collectives)
