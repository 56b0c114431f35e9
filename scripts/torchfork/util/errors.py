"""The failures that a user can mend. Each message gives the cause and the remedy."""


class ForkError(Exception):
    """Reported by `main()` as a message, without a traceback."""


class ConfigError(ForkError):
    """Something in `patches/` or `overlay/` is malformed."""


class MachineError(ForkError):
    """This machine lacks a tool."""


class BaseError(ForkError):
    """The torch to build on is unreadable, or is not the pinned one."""


class ConflictError(ForkError):
    """A patch, or an edit in the tree, does not fit what lies below it."""


class GraftError(ForkError):
    """The stack holds a change that a graft cannot carry."""


class SourceError(ForkError):
    """Upstream's source cannot be had, or is not the pinned one."""


class BuildError(ForkError):
    """A source build failed, or gave a wheel that is not whole."""


class SuiteError(ForkError):
    """The stack breaks upstream's tests, or none of them ran."""


class CommandError(ForkError):
    """A subprocess failed."""
