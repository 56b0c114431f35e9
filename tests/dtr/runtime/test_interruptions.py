"""Ctrl-C and exceptions in the middle of a replay lose nothing."""

import contextlib
import signal
import warnings

import pytest
import torch
from support import assert_replayed, assert_same, random_state
from training import NEVER_REACHED, batch, held_outside, loss_of, network, state_of

LINKS = 40


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def chain(x):
    """A result whose intermediate values are all gone, so that a replay is many calls long."""
    for _ in range(LINKS):
        x = torch.nn.functional.dropout(x.sin(), 0.1)
    return x.polygamma(2).cos()


@contextlib.contextmanager
def sabotaged(device, action):
    """Replace the kernel of `polygamma`, so that each replay of it runs `action` first."""

    def kernel(n, x):
        action()
        return torch.polygamma(n, x, out=torch.empty_like(x))

    with warnings.catch_warnings(), torch.library._scoped_library("aten", "IMPL") as library:
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl("polygamma", kernel, device.upper())
        yield


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def fail():
    raise ArithmeticError("a kernel failed")


FAILURES = [
    pytest.param(press_ctrl_c, KeyboardInterrupt, id="Ctrl-C"),
    pytest.param(fail, ArithmeticError, id="exception"),
]


@pytest.mark.parametrize(("action", "error"), FAILURES)
def test_the_block_goes_on_after_a_failed_replay(action, error, device):
    def run(block, interrupt):
        torch.manual_seed(0)
        with block:
            result = chain(batch(device))
            interrupt(result)
            return result.tolist(), result.exp(), torch.is_grad_enabled(), random_state()

    def interrupt(result):
        with sabotaged(device, action), pytest.raises(error):
            result.sum()
        assert torch.dtr.is_evicted(result)

    assert_same(run(torch.dtr.check(), interrupt), run(contextlib.nullcontext(), lambda _: None))
    assert_replayed("aten::polygamma")


@pytest.mark.parametrize(("action", "error"), FAILURES)
def test_tensors_are_right_when_a_failed_replay_ends_the_block(action, error, device):
    expected = chain(batch(device))
    torch.manual_seed(0)
    with pytest.raises(error), torch.dtr.check():
        result = chain(batch(device))
        with sabotaged(device, action):
            result.sum()
    assert not result.is_checkpoint()
    assert_same(result, expected)
    assert_replayed("aten::polygamma")


def test_running_out_of_memory_in_a_replay(device):
    source = batch(device)
    with torch.dtr.budget(NEVER_REACHED, device=device):
        result = source.repeat(64, 1).sin().view(64, -1).sum(0)
        assert torch.dtr.evict(result)
        too_little = held_outside(device) + 8 * source.nbytes
        with pytest.raises(torch.OutOfMemoryError), torch.dtr.budget(too_little, device=device):
            result.neg()
        assert_same(result, source.repeat(64, 1).sin().view(64, -1).sum(0))
    assert_replayed("aten::sin")


def test_ctrl_c_stops_a_replay_that_never_enters_python():
    source, links = torch.rand(1 << 17), 1000
    expected = source
    for _ in range(links):
        expected = expected.sin()

    with torch.dtr.budget(NEVER_REACHED):
        result = source
        for _ in range(links):
            result = result.sin()
        assert torch.dtr.evict(result)
        # The kernel's timer counts CPU time, so on any machine it fires early in the replay.
        handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
                result.sum()
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, handler)
        assert torch.dtr.is_evicted(result)
        assert torch.dtr.stats().rematerializations < links
    assert_replayed("aten::sin")
    assert_same(result, expected)


def test_training_goes_on_after_an_exception_in_backward(device):
    def run(block):
        torch.manual_seed(0)
        model = network(device)
        with block:
            middle = model[:4](batch(device))
            middle.register_hook(lambda _: fail())
            with pytest.raises(ArithmeticError):
                model[4:](middle).sum().backward()
            loss_of(model, batch(device)).backward()
        return middle, state_of(model)

    assert_same(run(torch.dtr.check()), run(contextlib.nullcontext()))
    assert_replayed()
