"""Random programs on several streams, with only the waits that stock PyTorch needs.

On the double no replay, eviction or copy of ours may race. On a GPU the results must be stock's.
"""

import contextlib
import importlib.util
from dataclasses import dataclass, field

import pytest
import torch
from hypothesis import strategies as st
from support import assert_replayed, assert_same, seed
from test_random_programs import EFFECTS, FUNCTIONS, NBYTES, SIDE, SLOTS, for_random, rooms

import double

STREAMS = 3

pytestmark = [
    pytest.mark.usefixtures("audited"),
    pytest.mark.cuda,
    pytest.mark.ignores_values,
    pytest.mark.filterwarnings("ignore:torch.dtr:UserWarning"),  # That a budget is very tight.
    pytest.mark.timeout(1800),
]


@torch.library.custom_op("random_streams::blend", mutates_args=())
def blend(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.sin() + b


blend.register_autograd(lambda _, gradient: (gradient * 2, gradient * 3))


@torch.library.custom_op("random_streams::halve_", mutates_args=["a"])
def halve_(a: torch.Tensor) -> None:
    a.mul_(0.5)


def roi_align(a, b):
    from torchvision import ops

    whole = (torch.arange(5.0, device=a.device) - 2).clamp(0, 1) * SIDE
    return ops.roi_align(a[None, None], whole[None], SIDE, sampling_ratio=1)[0, 0]


DIFFERENTIABLE = FUNCTIONS | {"Python operator": blend}
WRITES = {
    name: EFFECTS[name]
    for name in ("add_", "sin_", "copy_", "uniform_", "column written", "masked_fill_", "out=")
} | {"Python operator that writes": lambda a, b: (halve_(a), a)[1]}
STEPS = (
    DIFFERENTIABLE
    | WRITES
    | {name: EFFECTS[name] for name in ("randn", "empty filled by halves", "evict", "pin", "free")}
    | {"through the host": lambda a, b: a.cpu().to(a.device, non_blocking=True)}
    | ({"C++ operator": roi_align} if importlib.util.find_spec("torchvision") else {})
)
# What the slots hold at first: two tensors that have no recipe, and others that do.
MAKERS = [lambda: torch.randn(SIDE, SIDE).cuda()] * 2
MAKERS += [lambda: torch.randn(SIDE, SIDE, device="cuda")] * (SLOTS - 2)


@dataclass
class Block:
    """The work that has used one storage, as events."""

    home: torch.cuda.Stream
    write: list = field(default_factory=list)
    reads: dict = field(default_factory=dict)


class Scheduler:
    """Runs steps on streams, each after just the work that it conflicts with."""

    def __init__(self):
        self.blocks = {}

    def run(self, stream, step, *tensors, writes=False):
        """`writes` is of the first tensor."""
        blocks = [self.blocks[self.storage_of(tensor)] for tensor in tensors]
        for block in blocks:
            self.wait(stream, block.write)
        if writes:
            self.wait(stream, blocks[0].reads.values())
        with torch.cuda.stream(stream):
            result = step(*tensors)
        done = stream.record_event()
        for block in blocks:
            block.reads[stream] = done
        if writes:
            blocks[0].write = [done]
        if self.storage_of(result) not in map(self.storage_of, tensors):
            self.blocks[self.storage_of(result)] = Block(stream, [done])
        return result

    def before_free(self, tensor, by_recording):
        """Either of the two ways that PyTorch's manual gives."""
        block = self.blocks[self.storage_of(tensor)]
        if by_recording:
            for stream in block.reads.keys() - {block.home}:
                tensor.record_stream(stream)
        else:
            self.wait(block.home, block.reads.values())

    @staticmethod
    def wait(stream, events):
        for event in events:
            stream.wait_event(event)

    @staticmethod
    def storage_of(tensor):
        """Its identity, found in a way that DTR does not notice."""
        return id(tensor if tensor._base is None else tensor._base)


def programs(steps):
    """Lists of (step, stream, slot of the result, slots of the arguments, how to free)."""
    slot, stream = st.integers(0, SLOTS - 1), st.integers(0, STREAMS - 1)
    step = st.tuples(st.sampled_from([*steps]), stream, slot, slot, slot, st.booleans())
    return st.lists(step, min_size=8, max_size=30)


@pytest.fixture(scope="module")
def streams():
    return [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(STREAMS - 1))]


@pytest.fixture(autouse=True)
def lagging_device():
    """An event that is seen to be done would order all later work, and so hide races."""
    with double.pending_events() if double.is_loaded() else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def drained():
    """A program that runs out of memory drops its tensors, which must be idle by then."""
    try:
        yield
    finally:
        torch.cuda.synchronize()


def run(program, block, streams):
    """Run a program, and after its block read each result on every stream."""
    seed()
    with block:
        results = program()
    copies = []
    with drained():
        for stream in streams:
            with torch.cuda.stream(stream):
                copies += [result + 0 for result in results if result is not None]
    return copies


def compare(program, room, streams):
    """Compare under check(), or at the tightest budget plus `room`. Says if the budget bit."""
    races = double.races if double.is_loaded() else list
    races()
    expected = run(program, contextlib.nullcontext(), streams)
    assert races() == [], "the program races on stock PyTorch"
    held = torch.cuda.memory_allocated()
    for tensors in range(3, 300):
        limit = held + (tensors + (room or 0)) * NBYTES
        block = torch.dtr.check() if room is None else torch.dtr.budget(limit, device="cuda")
        try:
            actual = run(program, block, streams)
            break
        except RuntimeError as error:
            # An error loses its type on the way through the stable ABI, which torchvision uses.
            if not isinstance(error, torch.OutOfMemoryError) and "cannot be met" not in str(error):
                raise
    else:
        pytest.fail("no budget could be met")
    assert races() == []
    if not double.is_loaded():
        assert_same(actual, expected)
    if room is None:
        assert_replayed()
    return room is not None and torch.dtr.stats().rematerializations > 0


def test_views_writes_and_frees_do_not_race(full, streams):
    replayed = []

    @for_random(full, steps=programs(STEPS), room=rooms)
    def _(steps, room):
        def program():
            scheduler = Scheduler()
            with drained():
                slots = [scheduler.run(streams[i % STREAMS], make) for i, make in enumerate(MAKERS)]
                first = scheduler.run(streams[1], torch.mul, slots[0], slots[-1])
                for name, stream, result, a, b, by_recording in steps:
                    writes = name in WRITES
                    if writes and len({scheduler.storage_of(slots[i]) for i in (a, b)}) == 1:
                        continue  # Stock refuses most writes to overlapping memory.
                    step = streams[stream], STEPS[name], slots[a], slots[b]
                    old, slots[result] = slots[result], scheduler.run(*step, writes=writes)
                    del step
                    if scheduler.storage_of(old) not in map(scheduler.storage_of, slots):
                        scheduler.before_free(old, by_recording)
                    del old
                return first, *slots

        replayed.append(compare(program, room, streams))

    assert sum(replayed) >= len(replayed) / 10


def test_gradients_do_not_race(full, streams):
    replayed = []

    @for_random(full, steps=programs(DIFFERENTIABLE), room=rooms)
    def _(steps, room):
        def program():
            scheduler = Scheduler()
            with drained():
                leaves = [
                    scheduler.run(
                        streams[i % STREAMS],
                        lambda: torch.randn(SIDE, SIDE, device="cuda", requires_grad=True),
                    )
                    for i in range(SLOTS)
                ]
                slots = [scheduler.run(streams[1], torch.sin, leaf) for leaf in leaves]
                # Autograd frees what it has saved with no regard for streams, so we hold it all.
                held = [*slots]
                for name, stream, result, a, b, _ in steps:
                    slots[result] = scheduler.run(streams[stream], STEPS[name], slots[a], slots[b])
                    held.append(slots[result])
                loss = scheduler.run(streams[0], lambda *xs: sum(x.cos().sum() for x in xs), *slots)
                return torch.autograd.grad(loss, leaves, allow_unused=True)

        replayed.append(compare(program, room, streams))

    assert sum(replayed) >= len(replayed) / 10
