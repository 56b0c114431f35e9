"""`python -m bench.operators`: what the operator patches gain, and which others might.

Costs are modelled and nothing is timed, so every run prints the same.
"""

import argparse
import collections
import contextlib
from collections.abc import Callable, Iterator

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import zoo

aten = torch.ops.aten
NEVER_REACHED = 1 << 50
SHARE = 0.6

# Eight layers, each of which adds this to its 512 x 512 input.
LAYERS = {
    "topk": lambda x: x.topk(8).values.sum(1, keepdim=True),
    "cummax": lambda x: x.cummax(1).values,
    "trace": lambda x: x.trace(),
    "split": lambda x: x.split(1)[0],
    "split_with_sizes": lambda x: x.split([1, 511])[0],
}
PATCHED = (
    aten.value_selecting_reduction_backward.default,
    aten.cummaxmin_backward.default,
    aten.trace_backward.default,
    aten.split_backward.default,
    aten.split_with_sizes_backward.default,
)


def _concatenate(gradients, lengths, dim, sizes):
    pieces = []
    for gradient, length in zip(gradients, lengths, strict=True):
        shape = list(sizes)
        shape[dim] = length
        pieces.append(gradient if gradient.dim() else gradient.new_zeros(shape))
    return torch.cat(pieces, dim)


def _concatenate_evenly(gradients, length, dim, sizes):
    whole = len(gradients) - 1
    return _concatenate(gradients, [length] * whole + [sizes[dim] - length * whole], dim, sizes)


@contextlib.contextmanager
def unpatched() -> Iterator[None]:
    """Have the patched operators take upstream's steps."""
    kernels = [op.decompose for op in PATCHED[:3]] + [_concatenate_evenly, _concatenate]
    with torch.library._scoped_library("aten", "IMPL") as library:
        for operator, kernel in zip(PATCHED, kernels, strict=True):
            library.impl(operator, kernel, "AutogradCPU")
        yield


class Writes(TorchDispatchMode):
    """Notes the patched operators that are called, and the autograd nodes that fill zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.is_patched = False
        self.writers: dict[str, str] = {}  # the operator with which each node writes
        self._zeros: set[object] = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.is_patched |= func in PATCHED
        node = torch._C._current_autograd_node()
        if node is None:
            return result
        if "zeros" in func.__name__:
            self._zeros.add(_identify(node, result))
        # Under a mode, many formulas use the out-of-place form of their write.
        elif args and not func.is_view and _identify(node, args[0]) in self._zeros:
            self.writers[node.name()] = func.overloadpacket.__name__.strip("_")
        return result


def _identify(node: torch.autograd.graph.Node, value: object) -> object:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return (node._sequence_nr(), value.untyped_storage()._cdata) if is_dense else object()


def chain(layer: Callable) -> Callable[[], object]:
    torch.manual_seed(0)
    start = torch.randn(512, 512, requires_grad=True)

    def step():
        x = start
        for _ in range(8):
            x = (x + layer(x)).sin()
        return torch.autograd.grad(x.sum(), start)

    return step


def one_row() -> Callable[[], object]:
    table = torch.zeros(512, 512, requires_grad=True)
    return lambda: torch.autograd.grad(table.split([1, 511])[0].sum(), table)


def training(name: str) -> Callable[[], object]:
    model = zoo.build(name)
    batch = model.next_batch()

    def step():
        torch.manual_seed(0)
        model.zero_grad()
        model.step(batch)

    return step


def run(step: Callable[[], object], limit: int) -> torch.dtr.Stats | None:
    try:
        with torch.dtr.budget(limit, deterministic=True):
            step()
    except torch.OutOfMemoryError:
        return None
    return torch.dtr.stats()


def compare(name: str, step: Callable[[], object]) -> None:
    with unpatched():
        with Writes() as writes:
            step()
        assert not writes.is_patched
        peak = run(step, NEVER_REACHED).peak_bytes
        before = run(step, int(SHARE * peak))
    after = run(step, int(SHARE * peak))
    peaks = [f"{n / 1024:,.0f}" for n in (peak, run(step, NEVER_REACHED).peak_bytes)]
    replays = [f"{s.rematerializations}" if s else "out of memory" for s in (before, after)]
    print(f"| {name} | {' | '.join(peaks + replays)} |")


def opinfo_writers() -> set[str]:
    from torch.testing._internal.common_methods_invocations import op_db

    writes = Writes()
    for op in op_db:
        if op.supports_autograd and torch.float in op.supported_backward_dtypes("cpu"):
            samples = op.sample_inputs("cpu", torch.float, requires_grad=True)
            for _, sample in zip(range(3), samples, strict=False):
                result = op(sample.input, *sample.args, **sample.kwargs)
                for output in torch.utils._pytree.tree_leaves(result)[:1]:
                    if getattr(output, "requires_grad", False) and output.layout == torch.strided:
                        with writes:
                            output.backward(torch.ones_like(output))
    return set(writes.writers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opinfo", action="store_true", help="search upstream's OpInfo samples")
    if parser.parse_args().opinfo:
        print(*sorted(opinfo_writers()))
        return

    print(f"| Workload | Peak KiB, before | after | Replays at {SHARE:.0%}, before | after |")
    for name, layer in LAYERS.items():
        compare(f"chain of {name}", chain(layer))
    compare("one row of a split", one_row())
    users = collections.defaultdict(list)
    for name in zoo.MODELS:
        step = training(name)
        with Writes() as writes:
            step()
        if writes.is_patched:
            compare(name, step)
        if writes.writers:
            stats = run(step, int(SHARE * run(step, NEVER_REACHED).peak_bytes))
            for node, write in writes.writers.items():
                count = stats and sum(n for op, n in stats.replayed.items() if write in op)
                users[f"{node} ({write})"].append(f"{name}: {count}")
    print("Other nodes that allocate and write, and the replays of the operator that writes:")
    for writer, names in sorted(users.items()):
        print(f"{writer}: {', '.join(names)}")


if __name__ == "__main__":
    main()
