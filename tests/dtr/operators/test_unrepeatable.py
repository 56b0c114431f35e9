"""What would not give the same twice, or must not happen twice, runs once and is kept."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, assert_replayed, assert_same

UNINITIALISED = {
    "empty": lambda x: torch.empty(x.shape, device=x.device),
    "empty_like": torch.empty_like,
    "empty_strided": lambda x: torch.empty_strided(x.shape, [2], device=x.device, dtype=x.dtype),
    "empty_permuted": lambda x: torch.empty_permuted(x.shape, [0], device=x.device),
    "new_empty": lambda x: x.new_empty(x.shape),
    "new_empty_strided": lambda x: x.new_empty_strided(x.shape, [1]),
    "empty out=": lambda x: torch.empty(x.shape, out=x[:0].clone()),
    "grown by resize_": lambda x: x[:4].clone().resize_(x.shape),
    "grown by resize_as_": lambda x: x[:4].clone().resize_as_(x),
}
PARTIAL_WRITES = {
    "none": lambda x: None,
    "a slice": lambda x: x[:8].fill_(1),
    "every other": lambda x: x[::2].zero_(),
    "a mask": lambda x: x.masked_fill_(torch.arange(len(x), device=x.device) < 8, 1),
    "overlapping": lambda x: x[:1].expand(len(x)).fill_(1),
}


@pytest.fixture
def library():
    with torch.library._scoped_library("dtr_test", "FRAGMENT") as library:
        yield library


@pytest.mark.parametrize("write", PARTIAL_WRITES)
@pytest.mark.parametrize("name", UNINITIALISED)
def test_uninitialised_memory_reads_the_same_each_time(name, write, device):
    with torch.dtr.check():
        x = UNINITIALISED[name](torch.ones(512, device=device))
        PARTIAL_WRITES[write](x)
        bits, readings = x.view(torch.int32) + 0, []
        for filler in range(1, 5):
            # Leave other bytes in the memory that a second allocation would get.
            for tensor in [torch.full([512], filler, device=device).int() for _ in range(8)]:
                tensor.pin()
            readings.append(bits.tolist())
    assert_replayed()
    assert readings == [x.view(torch.int32).tolist()] * 4


@pytest.mark.parametrize(
    "fill",
    [torch.Tensor.zero_, torch.Tensor.normal_, lambda x: x.copy_(torch.ones(512, device=x.device))],
    ids=["zero_", "normal_", "copy_"],
)
def test_empty_is_evicted_once_all_of_it_is_written(fill, device):
    evicted = []

    def program():
        x = torch.empty(512, device=device)
        evicted.append(torch.dtr.is_evicted(x))
        evicted.append(torch.dtr.is_evicted(fill(x)))
        return x

    assert_matches_stock(program)
    assert evicted[-2:] == [False, True]


@pytest.mark.parametrize("key", ["CPU", "CompositeExplicitAutograd"])
def test_custom_operator_runs_once(key, library):
    calls = itertools.count(1)
    library.define("stamp(Tensor x) -> Tensor")
    library.impl("stamp", lambda x: x * next(calls), key)

    with torch.dtr.check():
        results = [torch.ops.dtr_test.stamp(torch.ones(9) + 1) + 1 for _ in range(3)]
    assert_replayed("aten::add")
    assert "dtr_test::stamp" in torch.dtr.stats().kept
    assert_same(results, [torch.full([9], value) for value in (3.0, 5.0, 7.0)])
    assert next(calls) == 4


def test_custom_operator_defined_inside_the_block(library):
    calls = itertools.count(1)
    with torch.dtr.check():
        x = torch.ones(9) + 1
        library.define("late(Tensor x) -> Tensor")
        library.impl("late", lambda x: torch.from_numpy(x.numpy() * next(calls)), "CPU")
        result = torch.ops.dtr_test.late(x) + 1
    assert_replayed()
    assert_same(result, torch.full([9], 3.0))
    assert next(calls) == 2


@pytest.mark.parametrize("schema", ["(Tensor(a!) x) -> ()", "(Tensor x) -> ()"])
def test_custom_operator_that_writes(schema, library):
    """The second schema hides the write, as those of many extensions do."""
    library.define(f"bump{schema}")
    library.impl("bump", lambda x: (x.add_(1), None)[1], "CPU")
    existing = [torch.ones(9) for _ in range(2)]

    def program():
        tensors = existing.pop(), torch.randn(9)
        before = [x.sin() for x in tensors]
        for x in tensors:
            torch.ops.dtr_test.bump(x)
        return before, tensors

    assert_matches_stock(program)


def test_custom_operator_that_holds_on_to_its_tensors(library):
    held = []
    library.define("hold(Tensor x) -> Tensor")
    library.impl("hold", lambda x: held.extend([x, x.sin()]) or held[-1].cos(), "CPU")

    def program():
        held.clear()
        return torch.ops.dtr_test.hold(torch.randn(9)), held[0] * held[1], [*held]

    assert_matches_stock(program)


def test_a_replay_does_not_warn_again():
    with warnings.catch_warnings(record=True) as caught, torch.dtr.check():
        warnings.simplefilter("always")
        deviation = torch.ones(3, 1).std(dim=1)
        for _ in range(3):
            assert deviation.isnan().all()
    assert_replayed("aten::std")
    assert len([warning for warning in caught if "degrees of freedom" in str(warning.message)]) == 1


def test_failed_operator_leaves_its_arguments_usable(device):
    def program():
        x = torch.randn(3, 3, device=device)
        before = x.sin()
        for fail in (lambda: x @ x[:2], lambda: x.add_(x[:2]), lambda: x.expand(2, 3, 3).add_(1)):
            with pytest.raises(RuntimeError):
                fail()
        return before, x, x.cos()

    assert_matches_stock(program)


def test_write_that_fails_half_way_stays_half_done():
    def program():
        x = torch.randn(4)
        before = x.sin()
        with pytest.raises((IndexError, RuntimeError)):
            x.index_fill_(0, torch.tensor([0, 1, 9]), 7)
        return before, x, x.cos()

    assert_matches_stock(program)


# Their kernels race, so stock itself gives other bits from one run to the next.
RACING = {
    "index_put_": lambda x, index: x.new_zeros(4).index_put_([index], x, accumulate=True),
    "index_put_ of duplicates": lambda x, index: x.new_zeros(4).index_put_([index], x),
    "put_": lambda x, index: x.new_zeros(4).put_(index, x, accumulate=True),
    "index_add": lambda x, index: x.new_zeros(4).index_add(0, index, x),
    "scatter_add": lambda x, index: x.new_zeros(4).scatter_add(0, index, x),
    "max_unpool1d": lambda x, index: F.max_unpool1d(x[None], index[None], 1),
}


@pytest.mark.parametrize("name", RACING)
def test_nondeterministic_result_reads_the_same_each_time(name, device):
    torch.use_deterministic_algorithms(False)  # Even with --deterministic: these are to race.
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with torch.dtr.check():
            x = torch.randn(2**17, device=device)
            result = RACING[name](x, torch.randint(4, x.shape, device=device)).flatten()[:4] * 1
            readings = {tuple(result.clone().tolist()) for _ in range(8)}
    finally:
        torch.set_num_threads(threads)
    assert_replayed()
    assert readings == {tuple(result.tolist())}
