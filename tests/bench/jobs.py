"""What runs in a worker process. Methods take and return plain data."""

import contextlib
import hashlib
import os
import platform
import re
import tempfile
from pathlib import Path

import torch

import zoo
from bench import meters, rivals
from bench.plan import NEVER_REACHED, Contender


def _block(allowance: int | None, device: str) -> contextlib.AbstractContextManager:
    """A budget of `allowance` bytes beyond what exists now; for None, no block at all."""
    if allowance is None:
        return contextlib.nullcontext()
    existing = torch.cuda.memory_allocated() if device == "cuda" else 0
    return torch.dtr.budget(existing + allowance, device=device)


class Machine:
    """Says what the figures were measured on."""

    def describe(self, device: str) -> dict:
        if device == "cuda":
            processor = torch.cuda.get_device_name()
        else:
            names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
            processor = names[0] if names else platform.machine()
        return {
            "device": device,
            "processor": processor,
            "cores": len(os.sched_getaffinity(0)),
            "threads": torch.get_num_threads(),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "has_dtr": hasattr(torch.Tensor, "is_checkpoint"),
        }


class Step:
    """One contender's forward and backward pass, always on the same batch and random numbers."""

    def __init__(
        self, zoo_name: str, sizes: dict, device: str, contender: Contender, allowance: int | None
    ) -> None:
        self.device, self.allowance = device, allowance
        self.model = zoo.build(zoo_name, device, **sizes)
        self.batch = self.model.next_batch()
        rivals.prepare(self.model, contender)

    def _reset(self) -> None:
        self.model.zero_grad()
        torch.manual_seed(1)

    def _run(self) -> None:
        with _block(self.allowance, self.device):
            self.model.step(self.batch)

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for weight in self.model.parameters():
            digest.update(weight.grad.cpu().numpy().tobytes())
        return digest.hexdigest()

    def _release(self) -> None:
        """Leave the GPU's memory to the other workers."""
        self._reset()
        if self.device == "cuda":
            torch.cuda.empty_cache()

    def warm_up(self) -> dict:
        """Run the first step, then measure the memory of the second."""
        self._reset()
        before = meters.settled_bytes()
        first_seconds = meters.seconds(self._run, self.device)
        self._reset()
        # Memory that stays from step to step escapes the peak, so it is reported too.
        retained = meters.settled_bytes() - before
        measured = {
            "first_step_seconds": first_seconds,
            "retained_bytes": retained,
            "peak_bytes": meters.peak_bytes(self._run, self.device),
            "gradient_bytes": self.model.gradient_bytes(),
            "gradient_digest": self._digest(),
        }
        self._release()
        return measured

    def tensor_peak_bytes(self) -> int:
        peak = meters.tensor_peak_bytes(self._run, self.device)
        self._release()
        return peak

    def time(self) -> dict:
        if self.device == "cuda":
            self._run()  # Refills the allocator's cache.
            self._reset()
        measured = {"seconds": meters.seconds(self._run, self.device)}
        if self.allowance is not None:
            stats = torch.dtr.stats()
            measured["replayed_share"] = stats.replay_seconds / stats.compute_seconds
            measured["replays"] = stats.rematerializations
        self._release()
        return measured


class ObservedStep(Step):
    """A step that is logged, recorded or neither, all in one process."""

    def time_with(self, instrument: str) -> float:
        """Seconds until the step is done and its file complete."""

        def logged() -> None:
            torch.toggle_log(True)
            self._run()
            torch.toggle_log(False)

        def recorded() -> None:
            with torch.dtr.record("trace"):
                self._run()

        self._reset()
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            torch.new_log("bench")
            run = {"neither": self._run, "log": logged, "trace": recorded}[instrument]
            return meters.seconds(run, self.device)


class SmallOperator:
    """`x + x` on 8 floats, where all of the time is overhead."""

    CALLS = 20_000

    def __init__(self, device: str, managed: bool) -> None:
        self.device, self.allowance = device, NEVER_REACHED if managed else None

    def time(self) -> float:
        """Seconds for each call, in the quickest of a few runs."""
        with _block(self.allowance, self.device):
            x = torch.rand(8, device=self.device)

            def run() -> None:
                for _ in range(self.CALLS):
                    x + x

            return min(meters.seconds(run, self.device) for _ in range(3)) / self.CALLS


class Chain:
    """Forward and backward through `length` operators on tensors just large enough to evict."""

    FLOATS = 256

    def __init__(self, device: str, length: int, share: float | None, managed: bool) -> None:
        self.device, self.length = device, length
        self.start = torch.rand(self.FLOATS, device=device, requires_grad=True)
        self.allowance = NEVER_REACHED if managed else None
        if share is not None:
            self.allowance = int(share * length * self.start.nbytes)

    def _run(self, length: int) -> None:
        with _block(self.allowance, self.device):
            x = self.start
            for _ in range(length):
                x = x.sin()
            x.sum().backward()

    def overhead_bytes(self) -> int:
        """Peak resident memory that is not tensor data: autograd's graph and DTR's records."""
        self._run(16)
        peak = meters.peak_bytes(lambda: self._run(self.length), "cpu")
        if self.device != "cpu":
            return peak
        if self.allowance is None:
            return peak - self.length * self.start.nbytes
        return peak - torch.dtr.stats().peak_bytes

    def time(self) -> float:
        return meters.seconds(lambda: self._run(self.length), self.device)
