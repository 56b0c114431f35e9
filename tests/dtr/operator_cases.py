"""The callers of the patched operators, and ways to observe them without torch.dtr.

Run as a script, it saves every observation as stock PyTorch makes it. A graft leaves upstream's
libraries untouched, so the wheel is stock as long as torch.dtr is not loaded.
"""

import sys
from dataclasses import dataclass
from types import SimpleNamespace

if __name__ == "__main__":
    sys.modules["torch.dtr"] = SimpleNamespace(_compiled=SimpleNamespace(unmanaged=lambda c: c))

import torch
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

SELECT = "value_selecting_reduction_backward"
CUMULATIVE = "cummaxmin_backward"
SPLIT = "split_backward"
SIZES = "split_with_sizes_backward"
TRACE = "trace_backward"


@dataclass(frozen=True)
class Case:
    operator: str
    call: object  # from a tensor to a tuple of tensors
    shape: tuple = (3, 5)
    dtype: torch.dtype = torch.double
    memory_format: torch.memory_format = torch.contiguous_format

    def input(self, device):
        x = torch.randn(self.shape, dtype=self.dtype, generator=torch.Generator().manual_seed(0))
        return x.to(device, memory_format=self.memory_format).requires_grad_()

    def loss(self, x):
        return sum(real(y.sin() * y).sum() for y in self.call(x))


def real(x):
    return x.real + 2 * x.imag if x.is_complex() else x


def trace(x):
    return (x.trace(),)


CASES = {
    "topk": Case(SELECT, lambda x: x.topk(2)[:1]),
    "sort": Case(SELECT, lambda x: x.sort(0)[:1]),
    "stable sort": Case(SELECT, lambda x: x.sort(stable=True)[:1]),
    "kthvalue": Case(SELECT, lambda x: x.kthvalue(2)[:1]),
    "median": Case(SELECT, lambda x: x.median(1)[:1]),
    "nanmedian": Case(SELECT, lambda x: x.nanmedian(0, keepdim=True)[:1]),
    "mode": Case(SELECT, lambda x: x.mode(0)[:1]),
    "max": Case(SELECT, lambda x: [x.max(-2).values]),
    "min": Case(SELECT, lambda x: x.min(1, keepdim=True)[:1]),
    "max of a vector": Case(SELECT, lambda x: x.max(0)[:1], (4,)),
    "max, 0-d": Case(SELECT, lambda x: x.max(0)[:1], ()),
    "sort, 0-d": Case(SELECT, lambda x: x.sort()[:1], ()),
    "max, empty": Case(SELECT, lambda x: x.max(1)[:1], (0, 3)),
    "topk, none": Case(SELECT, lambda x: x.topk(0)[:1]),
    "topk, bfloat16": Case(SELECT, lambda x: x.topk(2)[:1], dtype=torch.bfloat16),
    "cummax": Case(CUMULATIVE, lambda x: [x.cummax(1).values]),
    "cummin": Case(CUMULATIVE, lambda x: x.cummin(-2)[:1]),
    "cummax, 0-d": Case(CUMULATIVE, lambda x: x.cummax(0)[:1], ()),
    "cummax, empty": Case(CUMULATIVE, lambda x: x.cummax(0)[:1], (2, 0)),
    "trace": Case(TRACE, trace, (3, 3)),
    "trace, wide": Case(TRACE, trace),
    "trace, float": Case(TRACE, trace, (9, 9), torch.float),
    "trace, complex": Case(TRACE, trace, (3, 3), torch.cdouble),
    "trace, empty": Case(TRACE, trace, (0, 0)),
    "split": Case(SPLIT, lambda x: x.split(2, 1)),
    "split, one piece used": Case(SPLIT, lambda x: x.split(2, -1)[1:2]),
    "split, one piece in all": Case(SPLIT, lambda x: x.split(9)),
    "split, complex": Case(SPLIT, lambda x: x.split(2, 1)[1:], dtype=torch.cdouble),
    "split, conjugate": Case(SPLIT, lambda x: [y.conj() for y in x.split(2)], dtype=torch.cdouble),
    "split, empty": Case(SPLIT, lambda x: x.split(2), (0, 3)),
    "split, channels last": Case(
        SPLIT, lambda x: x.split(2, 1)[:1], (1, 4, 2, 2), memory_format=torch.channels_last
    ),
    "chunk": Case(SPLIT, lambda x: x.chunk(2)),
    "unsafe_split": Case(SPLIT, lambda x: x.unsafe_split(2, 1)[:2]),
    "split_copy": Case(SPLIT, lambda x: torch.split_copy(x, 2, 1)[1:]),
    "sizes": Case(SIZES, lambda x: x.split([1, 4], 1)),
    "sizes, some used": Case(SIZES, lambda x: x.split([2, 0, 1, 2], -1)[1:3]),
    "sizes, complex": Case(SIZES, lambda x: x.split([1, 2])[1:], dtype=torch.cdouble),
    "sizes, empty": Case(SIZES, lambda x: x.split([0, 0])[:1], (0,)),
    "unsafe sizes": Case(SIZES, lambda x: x.unsafe_split_with_sizes([1, 2])[:1]),
    "sizes_copy": Case(SIZES, lambda x: torch.split_with_sizes_copy(x, [1, 2])[1:]),
}
ONE_OF_EACH = ["max", "cummax", "trace", "split, one piece used", "sizes, some used"]


class Calls(TorchDispatchMode):
    """Lists the operators that reach the backend."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def gradient(case, x):
    return torch.autograd.grad(case.loss(x), x)[0]


def three_orders(case, x):
    gradients, loss = [], case.loss(x)
    for _ in range(3):
        gradients += torch.autograd.grad(loss, x, create_graph=True)
        loss = real(gradients[-1].sin()).sum()
    return gradients


def forward_over_reverse(case, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(gradient(case, forward_ad.make_dual(x, x.cos()))))


def batched_gradients(case, x):
    outputs = case.call(x)
    batch = [torch.stack([y, y.cos()]).detach() for y in outputs]
    return torch.autograd.grad(outputs, x, batch, is_grads_batched=True)


def hessian(case, x):
    return torch.func.hessian(case.loss)(x.detach())


def vmap_of_grad(case, x):
    return torch.vmap(torch.func.grad(case.loss))(torch.stack([x, x.cos()]).detach())


def meta(case, x):
    return gradient(case, x.to("meta"))


def fake(case, x):
    with torch._subclasses.FakeTensorMode() as mode:
        result = gradient(case, mode.from_tensor(x))
    return tuple(result.shape), result.stride(), str(result.dtype), str(result.device)


def subclass(case, x):
    """A subclass gets no operator that it did not get before, so it needs no new rule."""
    pair = TwoTensor(x.detach(), x.detach().cos()).requires_grad_()
    with Calls() as calls:
        result = gradient(case, pair)
    return result.a, result.b, case.operator in calls.names


def node(case, x):
    output = case.call(x)[0]
    function = output.grad_fn
    saved = {name: getattr(function, name) for name in dir(function) if name.startswith("_saved")}
    is_public = type(function) is getattr(torch._C._functions, function.name())
    return function.name(), is_public, saved, output._base is x, output.output_nr


def write_to_output(case, x):
    case.call(x * 1)[0].mul_(2)


WAYS = [
    three_orders,
    forward_over_reverse,
    batched_gradients,
    hessian,
    vmap_of_grad,
    meta,
    fake,
    subclass,
    node,
    write_to_output,
]


def sparse_pieces(device):
    x = torch.arange(8.0, device=device).view(4, 2).requires_grad_()
    index = torch.tensor([1], device=device)
    sum(torch.embedding(piece, index, sparse=True).sum() for piece in x.split(2)).backward()
    return x.grad


def nested(layout, call):
    def gradients(device):
        parts = [torch.arange(n * 4.0, device=device).view(n, 4).sin() for n in (2, 3)]
        x = torch.nested.nested_tensor(parts, layout=layout, requires_grad=True)
        outputs = call(x)
        torch.autograd.backward(outputs, [y.detach() for y in outputs])
        return [part.clone() for part in x.grad.unbind()]

    return gradients


def named(device):
    x = torch.arange(6.0, device=device).view(2, 3).sin().refine_names("N", "C").requires_grad_()
    outputs = [x.cummax(1).values, *x.split(2, 1)]
    torch.autograd.backward(outputs, [y.detach() for y in outputs])
    return x.grad.rename(None)


OTHER_TENSORS = {
    "sparse pieces": sparse_pieces,
    "jagged split": nested(torch.jagged, lambda x: x.split(2, -1)),
    "jagged split, one piece used": nested(torch.jagged, lambda x: x.split(2, -1)[:1]),
    "jagged max": nested(torch.jagged, lambda x: x.max(-1)[:1]),
    "nested sizes": nested(torch.strided, lambda x: x.split([1, 3], -1)),
    "named": named,
}


def attempt(function, *arguments):
    """What stock PyTorch refuses, the fork must refuse too."""
    try:
        return function(*arguments)
    except Exception as error:
        return f"raises {type(error).__name__}"


def observe(name, device):
    if name in OTHER_TENSORS:
        return {name: attempt(OTHER_TENSORS[name], device)}
    case = CASES[name]
    return {way.__name__: attempt(way, case, case.input(device)) for way in WAYS}


if __name__ == "__main__":
    assert not hasattr(torch.ops.aten, SPLIT), "this is not stock PyTorch"
    device, path = sys.argv[1:]
    torch.save({name: observe(name, device) for name in CASES | OTHER_TENSORS}, path)
