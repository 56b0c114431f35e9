"""A replay runs under the settings of the first run, and leaves the present ones alone."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_stock, assert_replayed
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


@contextlib.contextmanager
def setting(get, put, value):
    previous = get()
    put(value)
    try:
        yield
        assert get() == value, "a replay changed the setting"
    finally:
        put(previous)


def flag(owner, name, value):
    return setting(lambda: getattr(owner, name), lambda new: setattr(owner, name, new), value)


@contextlib.contextmanager
def flushed_denormals():
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


SETTINGS = {
    "autocast": lambda device: torch.autocast(device, torch.bfloat16),
    "no_grad": lambda device: torch.no_grad(),
    "inference_mode": lambda device: torch.inference_mode(),
    "default dtype": lambda device: setting(
        torch.get_default_dtype, torch.set_default_dtype, torch.float64
    ),
    "default device": lambda device: torch.device("meta"),
    "matmul precision": lambda device: setting(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "oneDNN off": lambda device: flag(torch.backends.mkldnn, "enabled", False),
    "cuDNN off": lambda device: flag(torch.backends.cudnn, "enabled", False),
    "cuDNN without TF32": lambda device: flag(torch.backends.cudnn, "allow_tf32", False),
    "attention backend": lambda device: sdpa_kernel(SDPBackend.MATH),
    "threads": lambda device: setting(
        torch.get_num_threads, torch.set_num_threads, torch.get_num_threads() + 2
    ),
    "flushed denormals": lambda device: flushed_denormals(),
}


def compute(device):
    """Results of which some depend on each of the settings."""
    options = {"device": device, "dtype": torch.float32}
    x = torch.randn(2, 8, 16, 16, **options)
    weight = torch.randn(8, 8, 3, 3, **options, requires_grad=True)
    matrix, whole = x.view(64, 64), torch.arange(9, device=device)
    return [
        matrix @ matrix,
        F.conv2d(x, weight),
        F.gelu(x),
        F.scaled_dot_product_attention(x, x, x),
        torch.linspace(-1, 2, 2**17, **options).sin().sum(),
        x * 1e-39,
        whole / 7,
        whole.sqrt(),
        whole + 0.1,
        torch.rand(9, device=device),
        torch.full([9], 0.1, device=device),
    ]


def read(tensors):
    """Have each replayed now, and never again."""
    for tensor in tensors:
        tensor.pin()
    return tensors


@pytest.mark.parametrize("name", SETTINGS)
def test_computed_under_a_setting_and_replayed_without(name, device):
    def program():
        with SETTINGS[name](device):
            results = compute(device)
        return read(results)

    assert_matches_stock(program)
    assert_replayed("aten::mm")


@pytest.mark.parametrize("name", SETTINGS)
def test_computed_without_a_setting_and_replayed_under_it(name, device):
    def program():
        results = compute(device)
        with SETTINGS[name](device):
            return read(results), compute(device)

    assert_matches_stock(program)
    assert_replayed("aten::mm")


def test_deterministic_algorithms_turned_on_before_the_replay():
    torch.use_deterministic_algorithms(False)  # Even with --deterministic.

    def program():
        x = torch.zeros(9).put_(torch.arange(3), torch.randn(3))  # Refused when deterministic.
        get, put = torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
        with setting(get, put, True):
            return x.tolist()

    assert_matches_stock(program)


def test_replay_on_another_thread(device):
    def program():
        with torch.autocast(device, torch.bfloat16):
            results = compute(device)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(read, results).result()

    assert_matches_stock(program)


def test_replay_leaves_autograd_state_alone(device):
    def program():
        x = torch.randn(9, device=device, requires_grad=True)
        y = x.sin().mul_(2)
        z = y.cos()
        read([y, z])
        state = y._version, z._version, y.grad_fn.name(), z.is_inference()
        return state, torch.autograd.grad(z.sum(), x)

    assert_matches_stock(program)


@pytest.mark.parametrize("base", [TorchDispatchMode, TorchFunctionMode])
def test_modes_do_not_see_replays(base, device):
    def program():
        seen, x = [], torch.randn(9, device=device).sin()

        def note(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

        hook = "__torch_dispatch__" if base is TorchDispatchMode else "__torch_function__"
        with type("Noting", (base,), {hook: note})():
            return x.cos().exp(), seen

    assert_matches_stock(program)


@pytest.mark.cuda
def test_computed_on_one_stream_and_replayed_on_another():
    def program():
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x = torch.randn(2048, 2048, device="cuda")
            product = x @ x
        torch.cuda.current_stream().wait_stream(side)
        return product.tanh().sum().item(), product

    assert_matches_stock(program)
