"""The methods and functions that scripts written for the original DTR call."""

import copy
import subprocess
import sys

import pytest
import torch
from support import assert_replayed, assert_same

UNIT = 64 * 1024
# Room for the scalars that operators wrap in tensors.
SCALARS = 256


def test_what_is_computed_from_a_checkpoint_is_managed():
    x = torch.randn(1024)
    managed = x.checkpoint()
    assert_same(managed, x)
    derived = [managed, managed + x, managed[1:], managed.sum(), managed.double()]
    assert all(tensor.is_checkpoint() for tensor in derived)
    assert not x.is_checkpoint()
    assert not (x + x).is_checkpoint()


@pytest.mark.parametrize("shape", [(), (0,), (3,), (64, 64)])
def test_conversions(shape):
    x = torch.randn(shape)
    managed = x.try_checkpoint()
    assert managed.is_checkpoint()
    assert managed.try_checkpoint() is managed
    assert managed.checkpoint().is_checkpoint()
    assert x.decheckpoint() is x
    for ordinary in (managed.decheckpoint(), managed.uncheckpoint()):
        assert not ordinary.is_checkpoint()
        assert_same(ordinary, x)
    with pytest.raises(RuntimeError, match="takes a managed tensor"):
        x.uncheckpoint()


def test_a_sparse_tensor_is_refused():
    with pytest.raises(RuntimeError, match=r"checkpoint\(\) takes a dense tensor"):
        torch.eye(3).to_sparse().checkpoint()


def test_gradients_flow_through_both_conversions():
    x = torch.randn(1024, requires_grad=True)
    managed = x.checkpoint()
    inner = managed.sin()
    outer = inner.cos()
    assert torch.dtr.evict(inner)
    outer.decheckpoint().sum().backward()
    (expected,) = torch.autograd.grad(x.sin().cos().sum(), x)
    assert_same([x.grad, managed.grad], [expected, expected])


def test_pin_recomputes_and_keeps():
    x = torch.randn(1024)
    y = x.checkpoint().sin()
    assert torch.dtr.evict(y)
    y.pin()
    assert not torch.dtr.is_evicted(y)
    assert not torch.dtr.evict(y)
    assert not torch.dtr.evict(y.copy_(y * 2))
    assert_same(y, x.sin() * 2)


def test_the_budget_counts_managed_tensors_alone():
    x = torch.randn(UNIT // 4)
    torch.set_memory_budget(3 * UNIT + SCALARS)
    expected = [x * i for i in range(8)]
    managed = x.checkpoint()
    results = [managed * i for i in range(8)]
    assert sum(map(torch.dtr.is_evicted, results)) == 6
    assert 3 * UNIT <= torch.dtr.stats().peak_bytes <= 3 * UNIT + SCALARS
    torch.unset_memory_budget()
    assert_same(results, expected)
    assert not any(map(torch.dtr.is_evicted, results))


def test_clear_checkpointpool_pins_evicted_tensors_too():
    x = torch.randn(UNIT // 4)
    torch.set_memory_budget(3 * UNIT + SCALARS)
    managed = x.checkpoint()
    results = [managed * i for i in range(8)]
    torch.clear_checkpointpool()
    assert_replayed("aten::mul")
    assert torch.dtr.stats().history_length == 0
    assert not any(map(torch.dtr.evict, results))
    torch.unset_memory_budget()
    assert_same(results, [x * i for i in range(8)])


def test_the_runtime_goes_idle_with_the_last_managed_tensor():
    managed = torch.randn(1024).checkpoint() + torch.randn(1024)
    assert torch.dtr._C.is_active()
    del managed
    assert not torch.dtr._C.is_active()


def test_a_checkpoint_outlives_a_block():
    x = torch.randn(1024)
    with torch.dtr.check():
        result = x.checkpoint() + x.sin()
    assert result.is_checkpoint()
    assert torch.dtr.evict(result)
    x_before = x.clone()
    x.zero_()
    assert_same(result, x_before + x_before.sin())


def test_a_script_in_the_original_style():
    def train(model, convert):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        losses = []
        for _ in range(3):
            batch, target = convert(torch.randn(512, 32)), convert(torch.randn(512, 32))
            loss = torch.nn.functional.mse_loss(model(batch), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.decheckpoint().item())
        return losses, model.state_dict()

    def layer():
        return torch.nn.Linear(32, 32), torch.nn.BatchNorm1d(32), torch.nn.Dropout(0.1)

    model = torch.nn.Sequential(*(module for _ in range(8) for module in layer()))
    expected = train(copy.deepcopy(model), lambda tensor: tensor)
    torch.set_memory_budget(16 * UNIT)
    model._apply(lambda tensor: tensor.detach().checkpoint())
    assert all(parameter.is_checkpoint() for parameter in model.parameters())
    actual = train(model, torch.Tensor.checkpoint)
    assert_replayed()
    assert torch.dtr.stats().peak_bytes <= 16 * UNIT
    torch.unset_memory_budget()
    assert_same(actual, expected)


def test_upstream_knows_that_the_methods_are_not_overridable():
    overridable = torch.overrides.get_overridable_functions()[torch.Tensor]
    assert torch.Tensor.checkpoint in torch.overrides.get_ignored_functions()
    assert set(overridable) <= set(torch.overrides.get_testing_overrides())


def test_importing_the_methods_fills_none_of_upstreams_caches():
    """They would go stale: importing torch._dynamo replaces torch.manual_seed, for one."""
    program = """
import functools, gc, sys
from importlib.machinery import PathFinder

def filled():
    caches = [each for each in gc.get_objects() if type(each) is functools._lru_cache_wrapper]
    names = {f"{each.__module__}.{each.__name__}" for each in caches if each.cache_info().currsize}
    return {name for name in names if name.startswith("torch.")}

class Watcher:
    def find_spec(name, path, target):
        if name == "torch.dtr":
            spec = PathFinder.find_spec(name, path)
            before, run = filled(), spec.loader.exec_module
            spec.loader.exec_module = lambda module: run(module) or print(sorted(filled() - before))
            return spec

sys.meta_path.insert(0, Watcher)
import torch
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_the_last_managed_tensor_stays_so_when_it_is_handed_out():
    x = torch.randn(1024).checkpoint()
    x.numpy()
    assert x.sin().is_checkpoint()


def test_clearing_the_pool_pins_for_good():
    x = torch.randn(1024).checkpoint()
    y = x.sin()
    assert torch.dtr.evict(y)
    torch.clear_checkpointpool()
    assert not torch.dtr.is_evicted(y)
    y.copy_(x)
    assert not torch.dtr.evict(y)


def test_the_methods_work_inside_a_compiled_function():
    def program(x):
        managed = x.sin().checkpoint()
        return managed.is_checkpoint(), managed.try_checkpoint().uncheckpoint().cos()

    x = torch.randn(1024)
    assert_same(torch.compile(program, backend="eager")(x), (True, x.sin().cos()))
