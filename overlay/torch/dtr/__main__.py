"""The commands ``python -m torch.dtr run`` and ``python -m torch.dtr view``."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import os
import sys
from pathlib import Path

import torch
from torch.dtr import budget, record, stats
from torch.dtr._cli.script import run_program


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m torch.dtr", description="Train within a memory budget.", allow_abbrev=False
    )
    commands = parser.add_subparsers(required=True, metavar="{run,view}")
    _add_run(commands.add_parser("run", help=_run.__doc__, allow_abbrev=False))
    _add_view(commands.add_parser("view", help=_view.__doc__))
    options = parser.parse_args()
    options.command(options)


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.description = _run.__doc__
    parser.usage = "%(prog)s --budget LIMIT [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    add = parser.add_argument
    add("--budget", required=True, metavar="LIMIT", help="such as 20GiB, 1.5GB or 80%%")
    add("--device", help="the one device to limit; cuda is every GPU (default: each, the CPU too)")
    add("--report", action="store_true", help="print torch.dtr.stats() at the end")
    add("--record", type=Path, metavar="TRACE", help="write a trace, for the command view")
    add("-m", action="store_true", dest="is_module", help="run a module, as python -m does")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(command=_run, refuse=parser.error)


def _add_view(parser: argparse.ArgumentParser) -> None:
    parser.description = _view.__doc__
    add = parser.add_argument
    add("trace", type=Path, metavar="TRACE", help="a file from torch.dtr.record or run --record")
    add("-o", "--output", type=Path, metavar="PAGE", help="default: TRACE with the suffix .html")
    parser.set_defaults(command=_view, refuse=parser.error)


def _run(options: argparse.Namespace) -> None:
    """Run an unchanged script under a budget."""
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        options.refuse("name a script, or a module after -m")
    target, *arguments = program
    if not options.is_module and not os.access(target, os.R_OK):
        options.refuse(f"cannot read the script {target!r}")
    if options.record and options.record.resolve() == Path(target).resolve():
        options.refuse("the trace would replace the script: give --record another name")

    at_exit = contextlib.ExitStack()
    try:
        block = budget(options.budget, device=options.device)
        if options.record:
            at_exit.enter_context(record(options.record))
    except (ValueError, RuntimeError, OSError) as error:
        options.refuse(str(error))
    if options.report:
        at_exit.callback(lambda: print(stats(), file=sys.stderr))
    # Registered first, it runs after the program's own handlers and threads.
    pid = os.getpid()
    atexit.register(lambda: at_exit.close() if os.getpid() == pid else None)

    # A script switches cudnn.benchmark on too late for the block to see, and its convolutions
    # can then be replayed only if backward runs on the calling thread.
    torch.autograd.set_multithreading_enabled(False)
    # The block never ends: nobody would be left to read what its end recomputes.
    block.__enter__()
    run_program(target, arguments, is_module=options.is_module)


def _view(options: argparse.Namespace) -> None:
    """Make one self-contained HTML page of a trace."""
    from torch.dtr._traces.page import view

    try:
        page = options.output or options.trace.with_suffix(".html")
        view(options.trace, page)
    except (ValueError, OSError, ImportError) as error:
        options.refuse(str(error))
    print(page)


if __name__ == "__main__":
    main()
