"""What Inductor's generated code does with memory, when each of its kernels is one call."""

import ast
import importlib.util
import json
import textwrap

import pytest
import torch
import torch._inductor.config
import torch.nn.functional as F
from support import assert_matches_stock, assert_replayed, assert_replayed_some, has_values
from torch.dtr._hooks.compiled import kernels, recycling, twin
from torch.dtr._sweep.prediction import predict
from torch.dtr._traces.reading import read_trace
from training import repeatable

SIDE = 64
TAKEN_FOR_STATE = pytest.mark.xfail(
    torch.__version__ < "2.7", reason="each call is seen to change state, and is kept", strict=True
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def ran_as_one_call():
    return "compiled graph" in {*torch.dtr.stats().replayed, *torch.dtr.stats().kept}


def recycles(x, weight):
    """Results take the memory of dead buffers, and others are updated in place."""
    for _ in range(3):
        x = (F.layer_norm(x @ weight, [SIDE]) @ weight).softmax(-1) + x
    return x


def concatenates(x, weight):
    """Several kernels write parts of one buffer, and one writes two."""
    parts = torch.cat([x @ weight, x.sum(0, keepdim=True).sin(), x.amax(0, keepdim=True)])
    return (parts @ weight).sin()


def scatters(x, weight):
    """A kernel writes a few rows of a buffer, under the name of a result."""
    y = (x @ weight).sin() @ weight
    y[torch.arange(0, SIDE, 4, device=x.device)] = x[: SIDE // 4].cos()
    y[:, 3] = 0
    return (y.tanh() @ weight).sin()


def branches(x, weight):
    def left(x, weight):
        return (x @ weight).sin()

    def right(x, weight):
        return (x @ weight).cos()

    with torch.no_grad():
        chosen = torch.cond(x.abs().sum() > 0, left, right, (x.detach(), weight.detach()))
    return (chosen @ weight).sin() * x


@pytest.mark.parametrize("function", [recycles, concatenates, scatters, branches])
def test_both_passes_are_exact(function, device, audited):
    if function is branches and not has_values(device):
        pytest.skip("not run on the CUDA double: the branch depends on a value")
    compiled = torch.compile(function, fullgraph=True)

    def program():
        leaves = [torch.randn(SIDE, SIDE, device=device, requires_grad=True) for _ in range(2)]
        result = compiled(leaves[0].sin(), leaves[1])
        gradients = torch.autograd.grad(result.square().sum(), leaves)
        return (result, gradients) if has_values(device) else None

    with repeatable(device):
        assert_matches_stock(program)
    assert_replayed_some("inductor::")
    assert not ran_as_one_call()


def test_a_statistic_advances_once_and_keeps_nothing_else():
    @torch.compile(fullgraph=True)
    def function(x, total):
        result = x.sin() + total
        total.add_(x.sum(0))
        return result

    def program():
        total = torch.ones(SIDE)
        results = [function(torch.randn(SIDE, SIDE), total) for _ in range(3)]
        return [each.cos() for each in results], total

    assert_matches_stock(program)
    assert_replayed_some("inductor::")


def test_a_renewed_buffer_has_the_room_that_was_left_for_padding():
    padded = torch.zeros(SIDE, SIDE)[:, :-1]
    with torch.dtr.check():
        renewed = torch.dtr._C.Husk(padded).renew().fill_(1)
    assert (renewed.shape, renewed.stride()) == (padded.shape, padded.stride())
    assert renewed.untyped_storage().nbytes() == padded.untyped_storage().nbytes()


@pytest.mark.parametrize("inside", [False, True])
@torch._inductor.config.patch({"cpp.threads": 1})
def test_an_empty_tensor_is_written_in_parts(inside):
    @torch.compile(fullgraph=True)
    def function(x, weight, rows, cache):
        cache = torch.empty_like(cache) if inside else cache
        cache[rows] = x.sin()
        cache[rows + 1] = (cache[rows] @ weight).cos()
        return cache.sin()

    def program():
        x, weight = torch.randn(2, SIDE, SIDE)
        return function(x, weight, torch.arange(0, 2 * SIDE, 2), torch.empty(2 * SIDE, SIDE))

    assert_matches_stock(program)
    assert_replayed_some("inductor::")


def test_an_empty_result_has_memory_for_an_extension_to_fill():
    compiled = torch.compile(lambda x: (x.sin(), torch.empty_like(x)), fullgraph=True)
    with torch.dtr.check():
        result, blank = compiled(torch.randn(SIDE, SIDE))
        assert torch.dtr.is_evicted(result)
        assert not torch.dtr.is_evicted(blank)


def test_a_trace_blames_the_users_line_and_predicts_the_step(tmp_path):
    compiled = torch.compile(recycles, fullgraph=True)
    leaves = [torch.randn(SIDE, SIDE, requires_grad=True) for _ in range(2)]
    torch.autograd.grad(compiled(*leaves).sum(), leaves)
    with torch.dtr.record(tmp_path / "trace"), torch.dtr.budget("1GiB"):
        torch.autograd.grad(compiled(*leaves).sum(), leaves)
    limit = int(0.8 * torch.dtr.stats().peak_bytes)
    events = map(json.loads, (tmp_path / "trace").read_text().splitlines())
    assert {event["file"] for event in events if event.get("event") == "site"} == {__file__}
    (trial,) = predict(read_trace(tmp_path / "trace"), [limit]).sweep.trials
    assert trial.slowdown > 1


@pytest.mark.cuda
@pytest.mark.parametrize("writes", [False, True])
def test_a_misaligned_input_is_copied_as_upstream_does(writes):
    compiled = torch.compile(lambda x: (x.mul_(2) if writes else x).sin(), fullgraph=True)

    def program():
        x = torch.randn(SIDE * SIDE + 1, device="cuda")
        results = [compiled(part).cos() for part in (x[:-1], x[1:])]
        return (results, x) if has_values("cuda") else None

    assert_matches_stock(program)
    assert_replayed_some("inductor::")
    assert ran_as_one_call() == writes


@pytest.mark.cuda
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize("compiles", [pytest.param(False, marks=TAKEN_FOR_STATE), True])
def test_a_triton_op_is_replayed(compiles):
    from triton_ops import double

    function = torch.compile(double, fullgraph=True) if compiles else double

    def program():
        results = [function(torch.randn(SIDE, SIDE, device="cuda")).sin() for _ in range(3)]
        return results if has_values("cuda") else None

    assert_matches_stock(program)
    assert_replayed("compiled graph" if compiles else "dtr_tests::double")


KERNEL = kernels.Kernel(
    "k", False, ["float* in_out_ptr0", "const float* in_ptr0", "float* out_ptr0"], False
)


@pytest.mark.parametrize(
    ("taking", "use", "renewed"),
    [
        ("b = a; del a  # reuse", "k(c, d, b)", True),
        ("b = reinterpret_tensor(a, (4,), (1,), 0); del a  # reuse", "k(c, d, b)", True),
        ("b = a; del a  # reuse", "extern_kernels.mm(c, d, out=b)", True),
        ("b = a; del a  # reuse", "k(b, c, d)", False),
        ("b = a; del a  # reuse", "k(c, b, b)", False),
        ("b = a; del a  # reuse", "k(c, d, reinterpret_tensor(b, (2,), (1,), 0))", False),
        ("b = a; del a  # reuse", "extern_kernels.addmm(b, c, d, out=b)", False),
        ("b = a; del a  # reuse", "c = b; del b  # reuse", False),
        ("b = a; del a  # reuse", "return", False),
        ("b = a;  # reuse", "k(c, d, b)", False),
        ("b = a\ndel a", "k(c, d, b)", False),
    ],
)
def test_only_the_memory_of_a_dead_buffer_is_renewed(taking, use, renewed):
    source = f"k(c, d, a)\nother()\n{taking}\n{use}"
    body = recycling.undo(ast.parse(source).body, source.split("\n"), {"k": KERNEL})
    lines = [ast.unparse(statement) for statement in body]
    if renewed:
        assert lines[1:4] == ["a = Husk(a)", "other()", "a = a.renew()"]
    else:
        assert lines == [ast.unparse(statement) for statement in ast.parse(source).body]


@pytest.mark.parametrize(
    ("source", "races"),
    [
        ("'atomic_add_found': False\ntl.store(out_ptr0 + (x0), tmp2, xmask)", False),
        ("tmp3 = tl.load(in_ptr0 + (x0 + 4*tmp1), xmask)", False),
        ("tl.atomic_add(out_ptr0 + (x0), tmp2, xmask)", True),
        ("tl.store(out_ptr0 + (x0 + 64*tmp4), tmp6, xmask)", True),
        ("triton_helpers.exclusive_scan_decoupled_lookback(", True),
        ("out_ptr0[static_cast<int64_t>(tmp4)] = tmp6;", False),
        ("#pragma omp parallel\nout_ptr0[static_cast<int64_t>(x0)] = tmp6;", False),
        ("#pragma omp parallel\ntmp1.store(out_ptr0 + x0);\nauto tmp2 = tmp1;", False),
        ("#pragma omp parallel\nout_ptr0[static_cast<int64_t>(tmp4)] = tmp6;", True),
        ("#pragma omp parallel\ntmp6.store(out_ptr0 + static_cast<int64_t>(x1 + 8L*tmp4));", True),
    ],
)
def test_kernels_that_race_are_known(source, races):
    assert kernels.races(source) == races


@pytest.mark.parametrize(
    "callee", ["mine_0.run", "alloc_from_pool", "torch.ops.inductor.resize_storage_bytes_.default"]
)
def test_code_with_an_unknown_call_gets_no_twin(callee):
    source = f"""
        def subgraph(args):
            {callee}(args[0])
        def call(args):
            return subgraph(args)
    """
    assert (
        twin._make(textwrap.dedent(source), {}, True) == f"it is not known what {callee} writes to"
    )
