"""A tensor that is not managed is written from one that is.

Upstream does so wherever it allocates a result and then fills it. Outside a block the tensor that
it allocates is an ordinary one, which is the case that crashed the original DTR.
"""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, assert_same, skip_on_the_double

OPERATORS = {
    "cummax": lambda x: x.cummax(1).values,
    "cummin": lambda x: x.cummin(1).values,
    "kthvalue": lambda x: x.kthvalue(2).values,
    "max.dim": lambda x: x.max(1).values,
    "min.dim": lambda x: x.min(1).values,
    "median": lambda x: x.median(),
    "median.dim": lambda x: x.median(1).values,
    "nanmedian": lambda x: x.nanmedian(1).values,
    "mode": lambda x: x.mode().values,
    "quantile": lambda x: x.quantile(0.3, dim=1),
    "nanquantile": lambda x: x.nanquantile(0.3, dim=1),
    "sort": lambda x: x.sort().values,
    "msort": lambda x: x.msort(),
    "topk": lambda x: x.topk(3).values,
    "trace": lambda x: x.trace(),
    "matrix_exp": lambda x: x.matrix_exp(),
    "one_hot": lambda x: x * F.one_hot(x.argmax(1), 8),
    "matrix_rank": lambda x: x * torch.linalg.matrix_rank(x),
    "hermitian matrix_rank": lambda x: x * torch.linalg.matrix_rank(x, hermitian=True),
    "indexing": lambda x: x[x[:, 0].argsort()[:3], 2:],
    "gather": lambda x: x.gather(1, x.argsort()),
    "block_diag": lambda x: torch.block_diag(x, x),
    "pad": lambda x: F.pad(x, (1, 2)),
}

# Functions of a plain tensor and a managed one.
WRITES = {
    "copy_": lambda plain, x: plain.copy_(x),
    "add_": lambda plain, x: plain.add_(x),
    "a slice": lambda plain, x: plain.__setitem__(slice(2, 4), x[:2]),
    "a managed mask": lambda plain, x: plain.masked_fill_(x > 0, 7),
    "a managed index": lambda plain, x: plain.scatter_(1, x.argsort(), 7.0),
    "a managed value": lambda plain, x: plain.fill_(x.sum()),
    "out=": lambda plain, x: torch.mm(x, x, out=plain),
    "out= from a list": lambda plain, x: torch.cat([x[:4], x[4:]], out=plain),
    "one out= of two": lambda plain, x: torch.sort(x, out=(plain, x.long())),
    "foreach": lambda plain, x: torch._foreach_add_([plain, x + 1], [x, x]),
    "from sparse": lambda plain, x: plain.add_(x.to_sparse()),
}


def differentiate(operator, leaf, convert=lambda tensor: tensor):
    hidden = convert(leaf).sin()
    result = operator(hidden)
    loss = result.square().sum()
    evicted = [torch.dtr.evict(tensor) for tensor in (hidden, result)]
    return (result, *torch.autograd.grad(loss, leaf)), evicted


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_in_a_block(name, device):
    if "matrix_rank" in name:
        skip_on_the_double(device, "it has no cuSOLVER")
    leaf = torch.randn(8, 8, device=device, requires_grad=True)
    assert_matches_stock(lambda: differentiate(OPERATORS[name], leaf)[0])


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_on_a_checkpoint(name, device):
    if "matrix_rank" in name:
        skip_on_the_double(device, "it has no cuSOLVER")
    leaf = torch.randn(8, 8, device=device, requires_grad=True)
    expected, _ = differentiate(OPERATORS[name], leaf)
    actual, evicted = differentiate(OPERATORS[name], leaf, torch.Tensor.checkpoint)
    assert any(evicted)
    assert_same([tensor.decheckpoint() for tensor in actual], expected)


@pytest.mark.parametrize("name", WRITES)
def test_write_in_a_block(name, device):
    existing = [torch.ones(8, 8, device=device) for _ in range(2)]

    def program():
        plain, x = existing.pop(), torch.randn(8, 8, device=device)
        before = plain * x
        WRITES[name](plain, x)
        x.neg_()
        return before, plain, plain * x

    assert_matches_stock(program)


@pytest.mark.parametrize("name", WRITES)
def test_write_from_an_evicted_checkpoint(name, device):
    source = torch.randn(8, 8, device=device)
    expected, plain = torch.ones_like(source), torch.ones_like(source)
    view, address = plain.view(-1), plain.data_ptr()
    WRITES[name](expected, source.sin())

    x = source.checkpoint().sin()
    assert torch.dtr.evict(x)
    WRITES[name](plain, x)
    assert_same([plain, view], [expected, expected.view(-1)])
    assert plain.data_ptr() == address
