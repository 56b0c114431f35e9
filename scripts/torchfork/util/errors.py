"""The failures that a user can mend. Each message gives the cause and the remedy."""

import difflib
from collections.abc import Collection


class ForkError(Exception):
    """Reported by `main()` as a message, without a traceback."""


class ConfigError(ForkError):
    """Something in `patches/` or `overlay/` is malformed."""


class MachineError(ForkError):
    """This machine lacks a tool."""


class BaseWheelError(ForkError):
    """The torch to build on is unreadable, or is not the pinned one."""


class ConflictError(ForkError):
    """A patch, or an edit in the tree, does not fit what lies below it."""


class SourceError(ForkError):
    """Upstream's source cannot be had, or is not the pinned one."""


class BuildError(ForkError):
    """The tree does not compile, or gave a wheel that is not whole."""


class GraftError(BuildError):
    """The stack holds a change that a graft cannot carry."""


class SuiteError(ForkError):
    """The stack breaks upstream's tests, or none of them ran."""


class CommandError(ForkError):
    """A subprocess failed."""


def suggest(word: str, choices: Collection[str]) -> str:
    """Return a sentence that helps whoever wrote `word` in place of one of `choices`."""
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    hint = f"Did you mean '{close[0]}'? " if close else ""
    return f"{hint}Known: {', '.join(choices)}."
