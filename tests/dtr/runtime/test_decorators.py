"""`budget`, `check` and `record` as decorators of everything that can be suspended."""

import asyncio
import inspect
import weakref

import pytest
import torch
from support import assert_replayed, assert_same


def in_block():
    return torch.ones(1024).exp().is_checkpoint()


@pytest.fixture(params=["budget", "check"])
def block(request):
    return torch.dtr.budget("1GiB") if request.param == "budget" else torch.dtr.check()


def test_a_generator_is_in_the_block_only_while_it_runs(block):
    @block
    def body(first):
        sent = yield first, in_block()
        try:
            yield sent, in_block()
        except KeyError:
            yield "caught", in_block()
        return "done", in_block()

    assert inspect.isgeneratorfunction(body) and body.__name__ == "body"
    generator = body(1)
    assert (next(generator), in_block()) == ((1, True), False)
    assert (generator.send(2), in_block()) == ((2, True), False)
    assert (generator.throw(KeyError()), in_block()) == (("caught", True), False)
    with pytest.raises(StopIteration) as stop:
        next(generator)
    assert stop.value.value == ("done", True)


def test_a_generator_ends_in_the_block_and_keeps_no_item(block):
    seen = []

    @block
    def body():
        try:
            yield torch.ones(4)
        finally:
            seen.append(in_block())

    closed, failed = body(), body()
    assert [weakref.ref(next(generator))() for generator in (closed, failed)] == [None, None]
    closed.close()
    with pytest.raises(KeyError):
        failed.throw(KeyError())
    assert seen == [True, True]


def test_a_coroutine_leaves_the_block_to_wait(block):
    seen = []

    @block
    async def body(seconds):
        try:
            await asyncio.sleep(seconds)
            return in_block()
        except asyncio.CancelledError:
            seen.append(in_block())
            raise

    async def main():
        waiting = asyncio.create_task(body(1000))
        assert await body(0)
        assert not in_block()
        waiting.cancel()

    assert inspect.iscoroutinefunction(body)
    asyncio.run(main())
    assert seen == [True]


@pytest.mark.parametrize("closed_by", ["the caller", "the loop"])
def test_an_async_generator(block, closed_by, caplog):
    seen = []

    @block
    async def body():
        try:
            sent = yield in_block()
            await asyncio.sleep(0)
            yield sent, in_block()
        except KeyError:
            yield "caught", in_block()
        finally:
            await asyncio.sleep(0)
            seen.append(in_block())

    async def main():
        assert [item async for item in body()] == [True, (None, True)]
        assert (await anext(generator), in_block()) == (True, False)
        assert await generator.asend(2) == (2, True)
        assert await generator.athrow(KeyError()) == ("caught", True)
        if closed_by == "the caller":
            await generator.aclose()

    assert inspect.isasyncgenfunction(body)
    generator = body()
    asyncio.run(main())
    assert seen == [True, True]
    assert not caplog.records


def test_a_graph_that_spans_suspensions_is_exact():
    def steps():
        y = x = torch.linspace(0, 1, 1024, requires_grad=True)
        for _ in range(3):
            y = y.sin()
            yield y
        yield torch.autograd.grad(y.sum(), x)

    expected, generator = list(steps()), torch.dtr.check()(steps)()
    actual = [next(generator) for _ in expected]
    assert_replayed("aten::cos")
    assert_same(actual, expected)


def test_one_trace_has_the_whole_of_a_body(tmp_path):
    def decorated(function):
        return torch.dtr.record(tmp_path / function.__name__)(torch.dtr.budget("1GiB")(function))

    @decorated
    def plain():
        return torch.ones(1024).sin().cos()

    @decorated
    def generator():
        yield torch.ones(1024).sin()
        yield torch.ones(1024).cos()

    @decorated
    async def coroutine():
        torch.ones(1024).sin()
        await asyncio.sleep(0)
        torch.ones(1024).cos()

    @decorated
    async def async_generator():
        yield torch.ones(1024).sin()
        yield torch.ones(1024).cos()

    async def consume():
        return [item async for item in async_generator()]

    plain(), plain(), list(generator()), asyncio.run(coroutine()), asyncio.run(consume())
    traces = [path.read_text() for path in tmp_path.iterdir()]
    assert len(traces) == 4
    for trace in traces:
        assert [trace.count(word) for word in ("aten::sin", "aten::cos", '"end"')] == [1, 1, 1]


def test_a_class_is_refused(block, tmp_path):
    for decorator in (block, torch.dtr.record(tmp_path / "trace")):
        with pytest.raises(TypeError, match="decorate its methods"):
            decorator(torch.nn.Linear)
