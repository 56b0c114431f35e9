"""Running a program in this process as the interpreter itself would.

`runpy.run_path` will not do: once the last line has run it takes `__main__` and `sys.argv` back,
while the program's threads, pools and exit handlers still need them.
"""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

# What the interpreter calls for `-m`, and for a folder or an archive.
_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def run_program(target: str, arguments: list[str], *, is_module: bool) -> None:
    """Do as ``python TARGET ARGUMENTS`` or ``python -m TARGET ARGUMENTS``. Exceptions pass."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    # Unless this is set, our own `-m` has put the current folder first.
    safe_path = getattr(sys.flags, "safe_path", sys.flags.isolated)
    path = os.path.join(os.getcwd(), target)
    try:
        if is_module:
            _run_as_main(target)
        elif pkgutil.get_importer(path) is not None:
            sys.path[: 0 if safe_path else 1] = [path]
            _run_as_main("__main__", alter_argv=False)
        else:
            if not safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(path))
            loader = SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except BaseException as error:
        assert error.__traceback__ is not None
        _report_from(error.__traceback__.tb_next)
        raise


def _report_from(start: TracebackType | None) -> None:
    """Leave our frames out of the traceback. The exit status remains the interpreter's affair."""
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        hook(kind, error.with_traceback(start), start)

    sys.excepthook = report
