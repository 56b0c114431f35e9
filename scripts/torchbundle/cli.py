"""The command line of a bundle."""

import argparse
import math
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from torchbundle import BundleError
from torchbundle.bundle import Bundle
from torchbundle.check import check
from torchbundle.installation import install
from torchbundle.stages import STAGES
from torchbundle.stock import find_stock
from torchbundle.summary import Status

_RUN_USAGE = """\
%(prog)s (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]
       %(prog)s --budget LIMIT [OPTION ...] (SCRIPT | -m MODULE) [ARGUMENT ...]"""
_RUN_FORMS = (
    "The first form is `python`, with the fork as its torch. The second is `python -m torch.dtr "
    "run`, and takes its options, such as --device, --report and --record."
)


def main(path: str, arguments: Sequence[str]) -> int:
    bundle = Bundle.read(Path(path))
    try:
        if len(arguments) > 1 and arguments[0] == "run" and arguments[1] not in ("-h", "--help"):
            _run(bundle, arguments[1:])  # argparse would take the script's options for its own
        options = _parse(bundle, arguments)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, signal.default_int_handler)
        return check(
            bundle,
            [stage for stage in STAGES if stage.name in options.only],
            output=options.output,
            seconds=options.minutes * 60,
            test_seconds=options.test_minutes * 60,
        )
    except (BundleError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return Status.REFUSED
    except KeyboardInterrupt:
        print("error: interrupted; the same command goes on from here", file=sys.stderr)
        return 128 + signal.SIGINT


def _run(bundle: Bundle, arguments: Sequence[str]) -> NoReturn:
    """Become the user's program, so that its signals and its exit status are its own."""
    has_options = arguments[0].startswith("--") and arguments[0] != "--"
    runner = ["-m", "torch.dtr", "run"] if has_options else []
    env = install(bundle, find_stock(bundle)).environment()
    os.execve(sys.executable, [sys.executable, *runner, *arguments], env)


def _parse(bundle: Bundle, arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options of `check`. Anything else ends in help or an error."""
    parser = argparse.ArgumentParser(
        bundle.path.name, description=f"PyTorch {bundle.version}, for a host with {bundle.base}."
    )
    commands = parser.add_subparsers(required=True, dest="command")
    run = commands.add_parser(
        "run", help="run a program with the fork", usage=_RUN_USAGE, description=_RUN_FORMS
    )
    what = "test and measure the fork on this host's GPU; a second call goes on with the rest"
    add = commands.add_parser("check", help=what, description=what, allow_abbrev=False).add_argument
    add("--minutes", type=_minutes, default=8, help="end within this time (default: 8)")
    add("--output", type=Path, metavar="FOLDER", help="default: named after bundle and device")
    names = [stage.name for stage in STAGES]
    add("--only", nargs="+", choices=names, default=names, help="work on just these stages")
    add(
        "--test-minutes",
        type=_minutes,
        default=3,
        metavar="MINUTES",
        help="a test fails after this time, unless it asks for more (default: 3)",
    )
    options = parser.parse_args(arguments)
    if options.command == "run":
        run.error("name a script, or a module after -m")
    return options


def _minutes(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of minutes")
