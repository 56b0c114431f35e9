"""Judge entries of the databases in this process, and print the table."""

import argparse
import dataclasses
import faulthandler
import json
import os
import random
import warnings

import numpy as np
import torch

from .entries import variants
from .judge import judge
from .selection import is_quick
from .verdicts import Outcome, Verdict, render

QUICK_SAMPLES, FULL_SAMPLES = 3, 24
SECONDS_TO_A_HANG = 300


def main():
    parser = argparse.ArgumentParser(prog="python -m databases", description=__doc__)
    parser.add_argument("entries", nargs="*", help="default: the quick slice, or all with --full")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--full", action="store_true", help="more samples, of every entry")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many variants")
    parser.add_argument("--log", default=os.devnull, help="write progress here as JSON lines")
    options = parser.parse_args()

    prepare(options.device)
    selected = [
        variant
        for variant in variants(options.device, FULL_SAMPLES if options.full else QUICK_SAMPLES)
        if variant.entry in options.entries
        or (not options.entries and (options.full or is_quick(variant.entry)))
    ]
    if unknown := set(options.entries) - {variant.entry for variant in selected}:
        parser.error(f"no such entry: {', '.join(sorted(unknown))}")

    verdicts = []
    with open(options.log, "w", buffering=1) as log:
        for variant in selected[options.skip :]:
            names = {"database": variant.database, "entry": variant.entry, "variant": variant.name}
            print(json.dumps(names), file=log)
            verdicts.append(judge_variant(variant))
            print(json.dumps(dataclasses.asdict(verdicts[-1])), file=log)
    print(render(verdicts))


def prepare(device):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.utils.deterministic.fill_uninitialized_memory = False
    if device == "cuda":
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True, warn_only=True)


def judge_variant(variant):
    faulthandler.dump_traceback_later(SECONDS_TO_A_HANG, exit=True)
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    judged = [judge(case) for case in [*variant.cases()]]
    faulthandler.cancel_dump_traceback_later()

    outcome = max((outcome for outcome, _ in judged), default=Outcome.NOT_RUN)
    notes = sorted({note for _, notes in judged for note in notes})
    samples = sum(outcome != Outcome.NOT_RUN for outcome, _ in judged)
    return Verdict(variant.database, variant.entry, variant.name, outcome, notes, samples)


if __name__ == "__main__":
    main()
