"""Programs that order their own streams stay ordered with replays. See Note [Streams]."""

import pytest
import torch
from support import assert_matches_stock, assert_replayed

import double

ELEMENTS = 1 << 22

pytestmark = pytest.mark.cuda


@torch.library.custom_op("dtr_streams::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def delay():
    """Let the other stream overtake this one, if nothing makes it wait."""
    torch.cuda._sleep(50_000_000)


def sine_on(side, main, x):
    """Compute on the side stream, with the waits that order this first run against `main`."""
    side.wait_stream(main)
    with torch.cuda.stream(side):
        y = x.sin()
    main.wait_stream(side)
    return y


def saved_copy(main, side):
    """The copy made before a write is read by a replay on another stream."""
    w = torch.rand(ELEMENTS, device="cuda")
    y = sine_on(side, main, w)
    delay()
    w.add_(1)
    with torch.cuda.stream(side):
        return y.cos()


def freed_input(main, side):
    """An input that only the history holds is freed while a replay reads it."""
    x = torch.empty(ELEMENTS, device="cuda").copy_(torch.arange(ELEMENTS))
    y = sine_on(side, main, x)
    del x
    with torch.cuda.stream(side):
        delay()
        z = y.sum()
    del y
    return z, torch.empty(ELEMENTS, device="cuda").fill_(7).cos()


def overwritten_input(main, side):
    """The program has waited for the first run, but knows of no replay."""
    x = torch.empty(ELEMENTS, device="cuda").copy_(torch.arange(ELEMENTS))
    y = sine_on(side, main, x)
    with torch.cuda.stream(side):
        delay()
        z = y.sum()
    del y
    return z, x.zero_()


def custom_operator(main, side):
    """A live tensor is not evicted while a custom operator reads it on another stream."""
    a = torch.rand(ELEMENTS, device="cuda")
    x = a.sin()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        delay()
        y = twice(x)
    z = a.cos()
    main.wait_stream(side)
    return x, y, z


def replayed_for_another_stream(main, side):
    with torch.cuda.stream(side):
        y = torch.rand(ELEMENTS, device="cuda").sin()
    main.wait_stream(side)
    with torch.cuda.stream(side):
        delay()
    return y, y + 1


def gradients_across_streams(main, side):
    x = torch.rand(ELEMENTS, device="cuda", requires_grad=True)
    y, crossing = x, []
    for _ in range(3):
        y = y.sin().tanh()
        crossing.append(y)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            y = y.cos().sin()
        crossing.append(y)
        main.wait_stream(side)
    (gradient,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
    torch.cuda.synchronize()
    return gradient


PROGRAMS = [
    saved_copy,
    freed_input,
    overwritten_input,
    custom_operator,
    replayed_for_another_stream,
    gradients_across_streams,
]


def run(program):
    result = program(torch.cuda.current_stream(), torch.cuda.Stream())
    torch.cuda.synchronize()
    return result


@pytest.mark.skipif("not double.is_loaded()", reason="needs the double's race checker")
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.ignores_values
def test_replays_add_no_race(program):
    run(program)
    assert double.races() == [], "the program itself races"
    with torch.dtr.check():
        run(program)
    assert_replayed()
    assert double.races() == []


@pytest.mark.gpu
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_are_those_of_stock(program):
    assert_matches_stock(lambda: run(program))


def test_what_another_stream_reads_is_evicted_and_what_it_writes_is_kept():
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    with torch.dtr.budget("100%"):
        read, written = (torch.rand(ELEMENTS, device="cuda").sin() for _ in range(2))
        side.wait_stream(main)
        with torch.cuda.stream(side):
            twice(read)
            written.cos_()
        assert torch.dtr.evict(read)
        assert not torch.dtr.evict(written)
        torch.zeros(ELEMENTS, device="cuda")  # Takes the memory that was read.
        main.wait_stream(side)
    assert_replayed("aten::sin")


@pytest.mark.skipif("not double.is_loaded()", reason="needs the double's counters")
def test_one_stream_never_waits():
    x = torch.rand(ELEMENTS, device="cuda")
    with torch.dtr.check():
        before = double.counters()
        x.sin().cos().tanh()
        after = double.counters()
    assert_replayed("aten::sin")
    assert (after.waits, after.synchronizations) == (before.waits, before.synchronizations)
