"""Each operator's time on the GPU, beside the cost that the DTR runtime models for it."""

import collections
import statistics

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# About 0.3 ms, in which the host queues two events and the kernels between them. Otherwise the
# first event would fire at once, and the time would be that of the launch.
_HEAD_START_CYCLES = 500_000


class OperatorStopwatch(TorchDispatchMode):
    """Times every call that a budget sees, between two CUDA events."""

    def __init__(self) -> None:
        super().__init__()
        self._calls = collections.defaultdict(list)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        before = torch.dtr.stats().compute_seconds
        torch.cuda._sleep(_HEAD_START_CYCLES)
        start.record()
        result = func(*args, **kwargs)
        end.record()
        if (modelled := torch.dtr.stats().compute_seconds - before) > 0:
            inputs = " ".join(
                f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"
                for leaf in tree_leaves((args, kwargs))
                if isinstance(leaf, torch.Tensor)
            )
            backward = torch._C._current_autograd_node() is not None
            self._calls[func.name(), inputs, backward].append((modelled, start, end))
        return result

    def costs(self) -> list[dict]:
        """For each operator and shapes of inputs, the median seconds of one call."""
        torch.cuda.synchronize()
        return [
            {
                "operator": operator.removeprefix("aten::"),
                "inputs": inputs,
                "backward": backward,
                "calls": len(calls),
                "modelled": statistics.median(modelled for modelled, _, _ in calls),
                "timed": statistics.median(a.elapsed_time(b) for _, a, b in calls) / 1000,
            }
            for (operator, inputs, backward), calls in self._calls.items()
        ]
