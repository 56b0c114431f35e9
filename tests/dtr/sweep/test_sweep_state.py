"""Wherever a step keeps a tensor, a sweep puts it back or says that it could not."""

import collections
import dataclasses
import functools
import itertools
import queue
import threading
import types

import pytest
import torch
from support import assert_same
from torch.dtr._sweep import search

pytestmark = pytest.mark.filterwarnings("error:torch.dtr.sweep")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(search, "_MOST_TIMINGS", 1)


def sweep(step):
    torch.dtr.sweep(step, ["64MiB"], progress=False)


class Slots:
    __slots__ = ("__private", "value")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: object = None


def attribute(holder, setter=setattr):
    return lambda: holder.value, lambda new: setter(holder, "value", new)


def item(holder, key):
    return lambda: holder[key], functools.partial(holder.__setitem__, key)


def last(holder):
    return lambda: holder[-1], holder.append


def in_set():
    holder = set()
    return lambda: next(iter(holder))[0], lambda new: (holder.clear(), holder.add((new,)))


def in_closure():
    value = None

    def put(new):
        nonlocal value
        value = new

    return lambda: value, put


def in_global():
    script = {"__name__": "__main__"}
    exec("def get(): return value\ndef put(new):\n global value\n value = new", script)
    return script["get"], script["put"]


# Each gives a function that reads a place, and one that binds it.
PLACES = {
    "attribute": lambda: attribute(types.SimpleNamespace()),
    "slot": lambda: attribute(Slots()),
    "frozen dataclass": lambda: attribute(Frozen(), object.__setattr__),
    "class attribute": lambda: attribute(type("Holder", (), {})),
    "function attribute": lambda: attribute(lambda: None),
    "thread's attribute": lambda: attribute(threading.local()),
    "module's attribute": lambda: attribute(torch.nn.Module()),
    "module's slot": lambda: attribute(type("M", (torch.nn.Module,), {"__slots__": ["value"]})()),
    "defaultdict": lambda: item(collections.defaultdict(list), "key"),
    "mixed list": lambda: item(["name", None], 1),
    "growing list": lambda: last([]),
    "deque": lambda: last(collections.deque(maxlen=2)),
    "set": in_set,
    "closure": in_closure,
    "global": in_global,
}
Pair = collections.namedtuple("Pair", "name value")
# Each is a function that wraps a tensor, and one that finds it again.
WRAPPERS = {
    "tuple": (lambda x: (0, (x,)), lambda held: held[1][0]),
    "namedtuple": (lambda x: Pair("a", x), lambda held: held.value),
    "frozen dataclass": (Frozen, lambda held: held.value),
    "frozenset": (lambda x: frozenset([x]), lambda held: next(iter(held))),
    "dict": (lambda x: {"a": [x]}, lambda held: held["a"][0]),
    "closure": (lambda x: lambda: x, lambda held: held()),
    "partial": (lambda x: functools.partial(torch.detach, x), lambda held: held()),
    "bound method": (lambda x: x.detach, lambda held: held()),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_place_gets_its_tensor_back(place):
    get, put = PLACES[place]()
    put(torch.zeros(4))
    sweep(lambda: put(get().add_(1) + 1))
    assert_same(get(), torch.zeros(4))


@pytest.mark.parametrize("place", PLACES)
def test_a_place_that_had_no_tensor_has_none(place):
    get, put = PLACES[place]()
    sweep(lambda: put(torch.ones(4)))
    try:
        value = get()
    except (AttributeError, IndexError, NameError, StopIteration):
        value = None
    assert value in (None, [])


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_value_that_holds_a_tensor_is_put_back(wrapper):
    wrap, unwrap = WRAPPERS[wrapper]
    state = before = wrap(torch.zeros(4))

    def step():
        nonlocal state
        state = wrap(unwrap(state).add_(1) + 1)

    sweep(step)
    assert state is before
    assert_same(unwrap(state), torch.zeros(4))


def test_a_cache_gets_its_entries_back_in_order():
    cache = collections.OrderedDict((key, torch.zeros(4)) for key in (0, 1, 2))

    def step():
        cache[max(cache) + 1] = cache.popitem(last=False)[1] + 1

    sweep(step)
    assert_same(cache, {key: torch.zeros(4) for key in (0, 1, 2)})


def test_a_new_tensor_that_a_flag_stands_for_is_left_and_told():
    state = types.SimpleNamespace(ready=False)

    def step():
        if not state.ready:
            state.table, state.ready = torch.zeros(4), True
        state.table += 1

    with pytest.warns(UserWarning, match="could not restore 'table'"):
        sweep(step)
    assert state.ready and state.table.all()


def test_a_generator_is_told_if_it_holds_other_tensors():
    def running(total):
        while True:
            total = total + 1
            yield total

    moving, fixed = running(torch.zeros(4)), itertools.repeat(torch.zeros(4))
    sweep(lambda: next(fixed).add_(1))
    assert_same(next(fixed), torch.zeros(4))
    with pytest.warns(UserWarning, match="could not restore the iterator .*running"):
        sweep(lambda: next(moving))


def test_a_write_to_a_dataset_is_told():
    data = torch.utils.data.TensorDataset(torch.zeros(3, 4))
    with pytest.warns(UserWarning, match=r"could not restore 1 tensor.*\(3, 4\)"):
        sweep(lambda: data[0][0].add_(1))


def test_plain_values_and_queues_of_other_threads_are_left_alone():
    losses, batches = [], queue.Queue()
    for _ in range(3):
        batches.put(torch.ones(()))
    sweep(lambda: losses.append(batches.get().item()))
    assert (losses, batches.qsize()) == ([1, 1], 1)
