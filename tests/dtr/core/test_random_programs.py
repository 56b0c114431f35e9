"""Random programs of views, writes, frees and random operators at any budget, against stock."""

import hypothesis
import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from support import assert_matches_stock, assert_same, seed

SIDE = 16
NBYTES = SIDE * SIDE * 4
SLOTS = 5

pytestmark = [
    pytest.mark.filterwarnings("ignore:torch.dtr:UserWarning"),  # That a budget is very tight.
    pytest.mark.timeout(1800),
    pytest.mark.usefixtures("audited"),
]


def write_through_numpy(a):
    if a.is_cpu:
        a.numpy()[1] += 1
    return a


# Each takes two square tensors and gives one, so any sequence of them is a program.
FUNCTIONS = {
    "add": lambda a, b: a + b,
    "product": lambda a, b: (a @ b).tanh(),
    "softmax": lambda a, b: a.softmax(1),
    "sorted": lambda a, b: a.sort(dim=0).values,
    "gather": lambda a, b: a.gather(1, b.argsort(stable=True)),
    "where": lambda a, b: torch.where(a > b, a, b * 0.5),
    "cat": lambda a, b: torch.cat([a[:5], b[5:]]),
    "layer_norm": lambda a, b: F.layer_norm(a, [SIDE], b[0], b[1]),
    "dropout": lambda a, b: F.dropout(a, 0.25),
    "noise": lambda a, b: a + torch.randn_like(b),
    "shuffle": lambda a, b: a[torch.randperm(SIDE, device=a.device)],
    "transposed": lambda a, b: a.t(),
    "reshaped": lambda a, b: a.reshape(-1).view(SIDE, SIDE),
    "half of a new tensor": lambda a, b: torch.stack([a, b], dim=2)[..., 1],
    "add_ to a copy": lambda a, b: a.clone().add_(b).relu_(),
    "rows of a copy": lambda a, b: (copy := a.clone(), copy[2:4].mul_(b[:2].sin()))[0],
}
EFFECTS = {
    "randn": lambda a, b: torch.randn(SIDE, SIDE, device=a.device),
    "empty filled by halves": lambda a, b: (
        new := torch.empty_like(a),
        new[:8].copy_(a[:8]),
        new[8:].copy_(b[8:]),
    )[0],
    "expanded": lambda a, b: a[3].expand(SIDE, SIDE),
    "detached": lambda a, b: a.data,
    "add_": lambda a, b: a.add_(b),
    "sin_": lambda a, b: a.sin_(),
    "copy_": lambda a, b: a.copy_(b),
    "zero_": lambda a, b: a.zero_(),
    "uniform_": lambda a, b: a.uniform_(),
    "column written": lambda a, b: (a[:, 2].copy_(b[0] * 2), a)[1],
    "masked_fill_": lambda a, b: a.masked_fill_(b > 0, 0.5),
    "out=": lambda a, b: torch.cos(b, out=a),
    "two out=": lambda a, b: (torch.aminmax(a + b, dim=0, out=(a[0], b[1] * 1)), a)[1],
    "foreach": lambda a, b: (torch._foreach_mul_([a.contiguous(), b.contiguous()], 0.5), a)[1],
    "batch_norm": lambda a, b: F.batch_norm(a * 1, b[0], b[1].abs(), training=True),
    "t_": lambda a, b: a.t_(),
    "set_": lambda a, b: a.set_(b),
    "numpy": lambda a, b: write_through_numpy(a),
    "item": lambda a, b: a * min(1.0, abs(b[0, 0].item())),
    "reseed": lambda a, b: (seed(), a)[1],
    "evict": lambda a, b: (torch.dtr.evict(b), a)[1],
    "pin": lambda a, b: (b.pin(), a)[1],
    "free": lambda a, b: b,
}
STEPS = FUNCTIONS | EFFECTS


def programs(steps):
    """Lists of (step, slot of the result, slots of the arguments). A result frees its slot."""
    slot = st.integers(0, SLOTS - 1)
    return st.lists(st.tuples(st.sampled_from([*steps]), slot, slot, slot), min_size=8, max_size=40)


# None stands for check(). A number is the room in tensors, beyond what the program cannot give up.
rooms = st.none() | st.integers(0, 8)


def for_random(full, **strategies):
    def run(test):
        settings = hypothesis.settings(
            max_examples=3000 if full else 100,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        settings(hypothesis.given(**strategies)(test))()

    return run


def compare(program, room, device):
    """Compare at the tightest budget that can be met, plus `room`. Says if that made it replay."""
    if room is None:
        assert_matches_stock(program)
        return False
    seed()
    expected = program(), torch.rand(4, device=device)
    held = torch.cuda.memory_allocated() if device == "cuda" else 0
    for tensors in range(3, 200):
        limit = held + (tensors + room) * NBYTES
        seed()
        try:
            with torch.dtr.budget(limit, deterministic=True):
                actual = program()
        except torch.OutOfMemoryError:
            continue
        assert torch.dtr.stats().peak_bytes <= limit
        assert_same((actual, torch.rand(4, device=device)), expected)
        return torch.dtr.stats().rematerializations > 0
    pytest.fail("no budget could be met")


def test_views_writes_and_frees(full, device):
    replayed = []
    start = torch.randn(2, SIDE, SIDE, device=device)

    @for_random(full, steps=programs(STEPS), room=rooms)
    def _(steps, room):
        plain = [[tensor.clone() for tensor in start] for _ in range(60)]

        def program():
            slots, errors = plain.pop(), []
            slots += [torch.randn(SIDE, SIDE, device=device) for _ in range(SLOTS - len(slots))]
            first = slots[0] * slots[-1]
            for name, result, a, b in steps:
                try:
                    slots[result] = STEPS[name](slots[a], slots[b])
                except torch.OutOfMemoryError:
                    raise
                except RuntimeError as error:  # Stock refuses writes to overlapping memory.
                    errors.append((name, str(error).splitlines()[0]))
            return first, slots, errors

        replayed.append(compare(program, room, device))

    assert sum(replayed) >= len(replayed) / 10


def test_gradients(full, device):
    replayed = []
    leaves = [torch.randn(SIDE, SIDE, device=device, requires_grad=True) for _ in range(SLOTS)]

    @for_random(full, steps=programs(FUNCTIONS), room=rooms)
    def _(steps, room):
        def program():
            slots = [leaf.sin() for leaf in leaves]
            for name, result, a, b in steps:
                slots[result] = FUNCTIONS[name](slots[a], slots[b])
            loss = sum(slot.cos().sum() for slot in slots)
            return loss, torch.autograd.grad(loss, leaves, allow_unused=True)

        replayed.append(compare(program, room, device))

    assert sum(replayed) >= len(replayed) / 10
