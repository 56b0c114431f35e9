"""The backward formulas that the patches make operators: one call under DTR, stock without."""

import subprocess
import sys

import operator_cases
import pytest
import torch
from operator_cases import CASES, ONE_OF_EACH, OTHER_TENSORS, WAYS, Calls, gradient, observe
from support import assert_matches_stock, assert_replayed, assert_same, skip_on_the_double
from torch.autograd import gradcheck, gradgradcheck

aten = torch.ops.aten
INDICES = torch.tensor([[0, 0, 2], [0, 1, 1]])

# Each operator as a function of its gradients, and their shapes.
DIRECT = {
    "value_selecting_reduction_backward": (
        lambda g: aten.value_selecting_reduction_backward(g, 1, INDICES.to(g.device), [2, 3, 3], 0),
        [(2, 3)],
    ),
    "cummaxmin_backward": (
        lambda g: aten.cummaxmin_backward(g, g.new_ones(2, 3), INDICES.to(g.device), 1),
        [(2, 3)],
    ),
    "trace_backward": (lambda g: aten.trace_backward(g, [2, 3]), [()]),
    "split_backward": (lambda *g: aten.split_backward(g, 2, 1, [2, 5]), [(2, 2), (), (2, 1)]),
    "split_with_sizes_backward": (
        lambda *g: aten.split_with_sizes_backward(g, [1, 2], -2, [3, 2]),
        [(1, 2), ()],
    ),
}


@pytest.fixture(scope="module")
def stock(device, tmp_path_factory):
    skip_on_the_double(device, "its verdicts rest on values")
    if torch.dtr.build_info()["route"] != "graft":
        pytest.skip("a source build does not hold stock PyTorch")
    path = tmp_path_factory.mktemp("stock") / "observations.pt"
    subprocess.run([sys.executable, operator_cases.__file__, device, path], check=True, timeout=600)
    return torch.load(path)


def check_derivatives(function, inputs, batched_forward=True):
    options = {"check_batched_grad": True, "fast_mode": True, "nondet_tol": 1e-12}
    assert gradcheck(
        function,
        inputs,
        check_forward_ad=True,
        check_batched_forward_grad=batched_forward,
        **options,
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.ignores_values
def test_backward_is_one_call(name, device):
    case = CASES[name]
    x = case.input(device)
    outputs = case.call(x)
    gradients = [y.detach() for y in outputs]
    with Calls() as calls:
        torch.autograd.grad(outputs, x, gradients)
    # The zeros are the scalars that stand for pieces without a gradient.
    steps = [call for call in calls.names if call not in ("detach", "_conj", "zeros")]
    assert steps == [case.operator]


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_backward_is_replayed(name, device):
    case = CASES[name]
    assert_matches_stock(lambda: operator_cases.three_orders(case, case.input(device).cos()))
    assert_replayed(f"aten::{case.operator}")


@pytest.mark.parametrize("dtype", [torch.double, torch.cdouble])
@pytest.mark.parametrize("operator", DIRECT)
def test_operator_has_its_own_derivative(operator, dtype, device):
    skip_on_the_double(device, "it checks known values")
    function, shapes = DIRECT[operator]
    inputs = [torch.randn(s, dtype=dtype, device=device, requires_grad=True) for s in shapes]
    assert function(*inputs).grad_fn.name() == operator.title().replace("_", "") + "Backward0"
    check_derivatives(function, inputs)


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.dtype in (torch.double, torch.cdouble)]
)
def test_derivatives_of_callers(name, device):
    skip_on_the_double(device, "it checks known values")
    case = CASES[name]
    # Stock PyTorch cannot batch the tangents of these callers themselves.
    batched_forward = name not in ("split, conjugate", "unsafe_split", "unsafe sizes")
    inputs = [case.input(device)]
    check_derivatives(lambda x: tuple(y.sin() for y in case.call(x)), inputs, batched_forward)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES | OTHER_TENSORS)
def test_same_as_stock(name, device, stock):
    assert_same(observe(name, device), stock[name])


def test_the_comparison_with_stock_is_not_of_errors_alone(stock):
    for name in ONE_OF_EACH:
        failed = {way.__name__ for way in WAYS if isinstance(stock[name][way.__name__], str)}
        assert failed <= {"write_to_output"}, name


# In older releases upstream's own trace_backward cannot take symbolic sizes.
TRACEABLE = [name for name in ONE_OF_EACH if name != "trace" or torch.__version__ >= "2.14"]


def all_losses(x):
    return sum(CASES[name].loss(x) for name in TRACEABLE)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compilers_get_the_steps_that_they_know(dynamic, device):
    from torch._dynamo.backends.common import aot_autograd

    graphs = []

    def record(graph, inputs):
        graphs.append(graph.code)
        return graph

    x = torch.randn(4, 5, dtype=torch.double, device=device, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(
        all_losses, backend=aot_autograd(fw_compiler=record), fullgraph=True, dynamic=dynamic
    )
    assert_same(torch.autograd.grad(compiled(x), x), torch.autograd.grad(all_losses(x), x))
    assert len(graphs) == 2
    assert not [operator for operator in DIRECT if operator in graphs[1]]


def test_compiled_autograd(device):
    x = CASES["max"].input(device)
    (expected,) = torch.autograd.grad(all_losses(x), x)
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        all_losses(x).backward()
    assert_same(x.grad, expected)


def test_an_empty_input_keeps_its_history():
    x = torch.empty(0, requires_grad=True)
    torch.autograd.grad(x.cummax(0).values.sin().sum(), x, create_graph=True)
    assert x.is_leaf


def test_inference_mode(device):
    for name in ONE_OF_EACH:
        case = CASES[name]
        x = case.input(device)
        loss = case.loss(x)
        with torch.inference_mode():
            (actual,) = torch.autograd.grad(loss, x)
        assert_same(actual, gradient(case, x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: aten.split_with_sizes_backward([g], [1, 1], 0, [2]), "each of the 2 pieces"),
        (lambda g: aten.split_backward([g], 1, 1, [1]), "Dimension out of range"),
        (lambda g: aten.split_backward([g], 1, 0, []), "no dimensions"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((RuntimeError, IndexError), match=message):
        call(torch.ones(1))


def test_import_is_silent():
    """The dispatcher warns when a kernel is replaced, which a graft does."""
    result = subprocess.run([sys.executable, "-c", "import torch"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
