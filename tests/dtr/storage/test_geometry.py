"""Sizes, strides, offsets and the unusual kinds of tensor come through eviction unchanged."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, skip_on_the_double

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(beta state|prototype stage|quantize|Sparse invariant|was resized):UserWarning"
)

VIEWS = {
    "transposed": lambda x: x.t(),
    "offset and step": lambda x: x[1:, ::2],
    "0-dim": lambda x: x[2, 3],
    "no elements": lambda x: x[2:2],
    "diagonal": lambda x: x.diagonal(1),
    "beyond its parent view": lambda x: x[0].as_strided((2, 3), (7, 2), 5),
    "one of several": lambda x: x.chunk(3, dim=1)[1],
    "unsafe_split": lambda x: x.unsafe_split(2)[1],
    "_unsafe_view": lambda x: torch.ops.aten._unsafe_view(x, [24]),
    "reshape": lambda x: x.reshape(2, 12),
    ".data": lambda x: x.data,
    "wider dtype": lambda x: x.view(torch.int64),
    "narrower dtype": lambda x: x.view(torch.uint8)[:, 1::4],
    "complex": lambda x: torch.view_as_complex(x.view(4, 3, 2)),
    "conjugate": lambda x: torch.view_as_complex(x.view(4, 3, 2)).conj(),
    "negative": lambda x: torch.view_as_complex(x.view(4, 3, 2)).conj().imag,
    "set_": lambda x: x.new_empty(0).set_(x),
    "set_ to a storage": lambda x: x.new_empty(0).set_(x.untyped_storage(), 3, (2, 2), (6, 1)),
    "Parameter": lambda x: torch.nn.Parameter(x, requires_grad=False),
}

RESHAPES = {
    "shrunk": lambda x: x.resize_(5),
    "grown": lambda x: x.resize_(9, 6)[4:].fill_(1),
    "emptied and refilled": lambda x: x.resize_(0).resize_(50).fill_(2),
    "resize_as_": lambda x: x.resize_as_(x.t()),
    "as_strided_": lambda x: x.as_strided_((3, 3), (1, 4), 2),
    "transpose_": lambda x: x.transpose_(0, 1),
    "unsqueeze_": lambda x: x.unsqueeze_(1),
    "set_ to another": lambda x: x.set_(x[1:] * 2),
    "set_ to nothing": lambda x: x.set_(),
    "out= grown": lambda x: torch.cat([x + 1, x + 2], out=x.resize_(0)),
    "out= shrunk": lambda x: torch.sum(x + 1, 0, out=x),
    "out= restrided": lambda x: torch.neg((x + 1).t(), out=x.resize_(0)),
    "out= sized by the data": lambda x: torch.masked_select(x + 1, x > 0, out=x.resize_(0)),
    "out= a view": lambda x: torch.mm(x[:2] + 1, x.t() + 1, out=x[1:3, :4]),
}

KINDS = {
    "expanded": lambda x: x[0].expand(5, 6) * x[:1],
    "overlapping windows": lambda x: x.unfold(1, 3, 1).sin(),
    "channels last": lambda x: F.avg_pool2d(
        x.view(1, 2, 3, 4).contiguous(memory_format=torch.channels_last), 2
    ),
    "with gaps": lambda x: x.new_empty_strided((4, 6), (20, 2)).copy_(x),
    "no elements": lambda x: torch.cat([x[:0] * 2, x]) + x[:0].sum(0),
    "sized by the data": lambda x: (x[x > 0], x.nonzero(), x.round().unique()),
    "conjugate product": lambda x: (z := torch.complex(x, x.cos())).mH @ z,
    "wrapped scalar": lambda x: (x.half() * 1e-3, x.int() + 2.5, x.to(torch.uint8) + 200, 2**x),
    "0-dim promotion": lambda x: (x.half() * x.double().sum(), x.sum().half() * 70000.0),
    "scalar kinds": lambda x: (x.long() + (2**53 + 1), (x > 0) + True, x * 1j, x * -0.0),
    "zero tensor": lambda x: x + torch._efficientzerotensor(x.shape, device=x.device),
    "optional indices": lambda x: x[:, x[0].argsort()],
    "several results": lambda x: (x.sort().indices, torch.var_mean(x, 0)[1], x.unbind()),
    "list of results": lambda x: torch._foreach_mul([x, x.t()], 2)[1],
    "result is the input": lambda x: (x.contiguous(), x.to(x.dtype), F.dropout(x, 0.0)),
    "meta": lambda x: (x.to("meta") @ x.to("meta").t(), torch.empty_like(x, device="meta")),
    "float8": lambda x: x.to(torch.float8_e4m3fn),
    "sparse": lambda x: torch.sparse.mm(x.relu().to_sparse(), x.t()),
    "sparse rows": lambda x: (x.relu().to_sparse_csr() * 2, x.to_sparse_csr() @ x.t()),
    "sparse from parts": lambda x: torch.sparse_coo_tensor(x.argsort()[:2], x[0] * 2, (6, 6)),
    "nested": lambda x: torch.nested.as_nested_tensor([x, x[:2]]).relu().to_padded_tensor(0),
    "jagged": lambda x: torch.nested.as_nested_tensor([x, x[:2]], layout=torch.jagged).sin(),
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
    "oneDNN": lambda x: x.cpu().to_mkldnn().relu().to_dense(),
}

# Each wraps a dense tensor without copying it, so a write to either is seen in the other.
WRAPPERS = {
    "sparse": lambda v: torch.sparse_coo_tensor(v.argsort()[None], v, (6,), is_coalesced=False),
    "sparse rows": lambda v: torch.sparse_csr_tensor(
        torch.arange(7, device=v.device), v.argsort(), v, (6, 6)
    ),
    "nested": lambda v: torch.nested.as_nested_tensor(v.view(2, 3)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_view_and_base_see_each_others_writes(name, device):
    def program():
        base = torch.randn(4, 6, device=device)
        view = VIEWS[name](base)
        results = [view * 2, base * 2]
        view.add_(1)
        results += [view * 2, base * 2]
        base.neg_()
        return results, view, base, view.storage_offset()

    assert_matches_stock(program)


@pytest.mark.parametrize("name", VIEWS)
def test_view_outlives_its_base(name, device):
    assert_matches_stock(lambda: VIEWS[name](torch.randn(4, 6, device=device)).detach())


@pytest.mark.parametrize("managed", [False, True], ids=["plain", "managed"])
@pytest.mark.parametrize("name", RESHAPES)
def test_geometry_changed_in_place(name, managed, device):
    existing = [torch.linspace(-1, 1, 24, device=device).view(4, 6).clone() for _ in range(2)]

    def program():
        x = existing.pop().sin() if managed else existing.pop()
        before, view = x.cos(), x[0]
        RESHAPES[name](x)
        return before, x * 2, view * 2, x, view, x.storage_offset()

    assert_matches_stock(program)


@pytest.mark.parametrize("name", KINDS)
def test_kind_of_tensor(name, device):
    if name == "jagged":
        skip_on_the_double(device, "a value decides what runs next")
    if name == "oneDNN" and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")

    def program():
        x = torch.randn(4, 6, device=device)
        result = KINDS[name](x)
        x.neg_()
        return result

    assert_matches_stock(program)


@pytest.mark.parametrize("name", WRAPPERS)
def test_dense_tensor_inside_another_kind(name, device):
    def program():
        values = torch.randn(6, device=device)
        results = [values.sin()]
        wrapper = WRAPPERS[name](values)
        results += [values.sin(), wrapper.clone()]
        wrapper.neg_()
        results += [values.sin(), wrapper.clone()]
        values.add_(1)
        return results, wrapper, values

    assert_matches_stock(program)


def test_geometry_is_known_without_a_replay(device):
    with torch.dtr.check():
        x = torch.ones(4, 6, device=device).t() * 2
        view = x[1:].unsqueeze(0).expand(2, 5, 4).detach()
        replays = torch.dtr.stats().rematerializations
        geometry = x.shape, x.stride(), view[1].stride(), view.storage_offset(), len(view.unbind())
        assert torch.dtr.is_evicted(view)
        assert torch.dtr.stats().rematerializations == replays
    assert geometry == ((6, 4), (1, 6), (1, 6), 1, 2)
