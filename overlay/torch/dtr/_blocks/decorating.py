"""Context managers as decorators of functions, generators and coroutines."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_Context = contextlib.AbstractContextManager[object]
_NOTHING = contextlib.nullcontext()


def decorate(
    function: Function, *, running: _Context = _NOTHING, throughout: _Context = _NOTHING
) -> Function:
    """Return a function of the same kind, whose body runs inside both contexts.

    `running` is left whenever the body is suspended, and `throughout` only when it ends.
    """
    if inspect.isclass(function):
        raise TypeError(
            f"torch.dtr cannot decorate the class {function.__name__}: decorate its methods."
        )

    def plain(*args: Any, **kwargs: Any) -> Any:
        with throughout, running:
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with throughout:
            return (yield from _drive(function(*args, **kwargs), running))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with throughout:
            return await _drive(function(*args, **kwargs), running)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with throughout:
            body = function(*args, **kwargs)
            resumption = _start_unseen(body)
            while True:
                try:
                    item = [await _drive(resumption, running)]
                except StopAsyncIteration:
                    return
                try:
                    resumption = body.asend((yield item.pop()))
                except GeneratorExit:
                    await _drive(body.aclose(), running)
                    raise
                except BaseException as error:
                    resumption = body.athrow(error)

    wrapper: Callable[..., Any] = plain
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return cast(Function, functools.wraps(function)(wrapper))


@types.coroutine
def _drive(body: Any, running: _Context) -> Generator[Any, Any, Any]:
    """Do as `yield from body` or `await body`, inside `running` whenever the body runs."""
    resume = functools.partial(body.send, None)
    while True:
        with running:
            try:
                item = [resume()]  # In a list, so that we do not keep what we have yielded.
            except StopIteration as stop:
                return stop.value
            finally:
                del resume
        try:
            resume = functools.partial(body.send, (yield item.pop()))
        except GeneratorExit:
            with running:
                body.close()
            raise
        except BaseException as error:
            resume = functools.partial(body.throw, error)


def _start_unseen(body: AsyncGenerator[Any, Any]) -> Any:
    """An event loop closes the generators that it has seen start. This one is ours to close."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return body.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
