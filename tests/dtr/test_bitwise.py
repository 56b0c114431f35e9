"""Every bitwise and shift operator in every form.

Upstream implements many of them by allocating a tensor and writing the result into it, which
crashed the original DTR when that result was managed.
"""

import operator

import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same, skip_on_the_double

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
BINARY = {
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_left_shift": "lshift",
    "bitwise_right_shift": "rshift",
}


def writing(function, out, *args):
    function(*args, out=out)
    return out


def binary_forms(name, scalar):
    """Each form as a function of a left operand, a right operand and an ordinary tensor."""
    function, method, in_place = (
        getattr(torch, name),
        getattr(torch.Tensor, name),
        getattr(torch.Tensor, f"{name}_"),
    )
    infix, augmented = (getattr(operator, f"__{kind}{BINARY[name]}__") for kind in ("", "i"))
    overloads = getattr(torch.ops.aten, name)  # Python's own binding lacks one of them.
    calls = {
        "function": lambda a, b, plain: function(a, b),
        "method": lambda a, b, plain: method(a, b),
        "operator": lambda a, b, plain: infix(a, b),
        "in-place method": lambda a, b, plain: in_place(a, b),
        "in-place operator": lambda a, b, plain: augmented(a, b),
        "in-place on a view": lambda a, b, plain: in_place(a[1:], b),
        "in-place on a plain tensor": lambda a, b, plain: augmented(plain.copy_(a), b),
        "out= managed": lambda a, b, plain: writing(function, a.clone(), a, b),
        "out= resized": lambda a, b, plain: writing(function, a.new_empty(0), a, b),
        "out= the input": lambda a, b, plain: writing(function, a, a, b),
        "out= plain": lambda a, b, plain: writing(function, plain, a, b),
    }
    forms = {
        "scalar left, function": lambda a, b, plain: function(scalar, b),
        "scalar left, operator": lambda a, b, plain: infix(scalar, b),
        "scalar left, out=": lambda a, b, plain: writing(overloads, a, scalar, b.expand_as(a)),
        "0-dim left": lambda a, b, plain: infix(a[0, 0], b),
        "both the same": lambda a, b, plain: function(b, b),
    }
    for label, call in calls.items():
        forms[label] = call
        forms[f"{label}, scalar"] = lambda a, b, plain, call=call: call(a, scalar, plain)
        forms[f"{label}, 0-dim"] = lambda a, b, plain, call=call: call(a, b[1], plain)
    return forms


NOT_FORMS = {
    "function": lambda a, b, plain: torch.bitwise_not(a),
    "method": lambda a, b, plain: a.bitwise_not(),
    "operator": lambda a, b, plain: ~a,
    "in-place": lambda a, b, plain: a.bitwise_not_(),
    "out= managed": lambda a, b, plain: writing(torch.bitwise_not, a.clone(), a),
    "out= resized": lambda a, b, plain: writing(torch.bitwise_not, a.new_empty(0), a),
    "out= the input": lambda a, b, plain: writing(torch.bitwise_not, a, a),
    "out= plain": lambda a, b, plain: writing(torch.bitwise_not, plain, a),
}


def attempt(form, left, right, plain):
    """The result or the error, the operands afterwards, and a copy made before."""
    left, right = left.clone(), right.clone()
    earlier = left.clone()
    try:
        result = form(left, right, plain)
    except (RuntimeError, TypeError) as error:  # Stock lacks some, such as shifts of bool.
        result = type(error)
    return result, left, right, plain, earlier


@pytest.mark.parametrize("dtype", [torch.bool, *SIGNED, *UNSIGNED], ids=str)
@pytest.mark.parametrize("name", [*BINARY, "bitwise_not"])
def test_every_form(name, dtype, device):
    left = torch.randint(-100, 100, (3, 5), device=device).to(dtype)
    right = torch.arange(5, device=device).to(dtype)
    forms = binary_forms(name, dtype == torch.bool or 3) if name in BINARY else NOT_FORMS
    plain = [{label: torch.zeros_like(left) for label in forms} for _ in range(2)]

    def program():
        mine = plain.pop()
        return {label: attempt(form, left, right, mine[label]) for label, form in forms.items()}

    results = assert_matches_stock(program)
    if dtype in SIGNED:
        assert all(isinstance(result, torch.Tensor) for result, *_ in results.values())
        assert_replayed(f"aten::{name}", f"aten::{name}_")


# Three bytes are too few to be evicted, so the same values are also tried many times over.
repeated = pytest.mark.parametrize("times", [1, 100])


@repeated
def test_bitwise_and_of_a_checkpoint_with_itself(times, device):
    skip_on_the_double(device, "it checks known values")
    plain = torch.tensor([-1, -2, 3] * times, dtype=torch.int8, device=device)
    a = plain.checkpoint()
    result = torch.bitwise_and(a, a)
    assert result.is_checkpoint()
    assert torch.dtr.evict(result) or times == 1
    assert_same(result.decheckpoint(), plain)


@repeated
def test_in_place_xor_of_a_checkpoint_leaves_earlier_results_alone(times, device):
    skip_on_the_double(device, "it checks known values")
    a = torch.tensor([-1, -2, 3] * times, dtype=torch.int8, device=device).checkpoint()
    earlier = [torch.bitwise_and(a, a), a + 1]
    assert all(torch.dtr.evict(result) for result in earlier) or times == 1
    a ^= 5
    assert a.is_checkpoint()
    assert a.tolist() == [-6, -5, 6] * times
    assert [result.tolist() for result in earlier] == [[-1, -2, 3] * times, [0, -1, 4] * times]
