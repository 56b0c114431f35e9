"""Upstream's own functions work on evicted tensors, and pass on running out of memory."""

import copy
import io
import pickle

import pytest
import torch
from support import assert_matches_stock
from torch import nn
from torch.ao import quantization

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)
needs_jit = pytest.mark.xfail(
    not hasattr(torch.jit, "script"),
    reason="this release has removed torch.jit.script",
    raises=AttributeError,
)


def sample():
    return torch.randn(4, 8).sin()


class Model(nn.Module):
    """It has a computed tensor in each place where a module can."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.register_buffer("table", sample())
        self.plain, self.listed, self.named = sample(), [sample()], {"a": sample()}

    def forward(self, x):
        return self.linear(x) + self.table + self.plain + self.listed[0] + self.named["a"]


def scripted():
    return torch.jit.script(nn.Sequential(Model()).eval())


def traced_function():
    constant = sample()
    return torch.jit.trace(lambda x: x + constant, sample(), check_trace=False)


def reloaded(module, save=lambda *arguments: torch.jit.save(*arguments)):
    file = io.BytesIO()
    save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def from_file(module, path):
    module.save(str(path))
    return torch.jit.load(path)


def for_mobile(module):
    from torch.jit.mobile import _load_for_lite_interpreter

    return _load_for_lite_interpreter(io.BytesIO(module._save_to_buffer_for_lite_interpreter()))


def packaged(module):
    file = io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.package.package_exporter, "_gate_torchscript_serialization", False)
        with torch.package.PackageExporter(file) as exporter:
            exporter.extern("**")
            exporter.save_pickle("model", "pickle", module)
    return torch.package.PackageImporter(io.BytesIO(file.getvalue())).load_pickle("model", "pickle")


SCRIPTS = {
    "save": lambda _: reloaded(scripted()),
    "save to a file": lambda path: from_file(scripted(), path),
    "save a function": lambda _: reloaded(traced_function()),
    "save a function to a file": lambda path: from_file(traced_function(), path),
    "flatbuffer": lambda _: reloaded(scripted(), torch.jit.save_jit_module_to_flatbuffer),
    "mobile": lambda _: for_mobile(scripted()),
    "package": lambda _: packaged(scripted()),
    "trace": lambda _: reloaded(torch.jit.trace(Model(), sample())),
    "freeze": lambda _: reloaded(torch.jit.freeze(scripted())),
    "deepcopy": lambda _: copy.deepcopy(scripted()),
    "quantize": lambda _: quantization.quantize_dynamic_jit(
        scripted(), {"": quantization.default_dynamic_qconfig}
    ),
}


@needs_jit
@pytest.mark.parametrize("name", SCRIPTS)
def test_torchscript(name, tmp_path):
    assert_matches_stock(lambda: SCRIPTS[name](tmp_path / "model.pt")(sample()))


@needs_jit
def test_saving_restores_only_what_is_saved():
    with torch.dtr.check():
        activation = sample()
        reloaded(scripted())
        assert torch.dtr.is_evicted(activation)


def test_the_onnx_exporter_of_torchscript():
    onnx = pytest.importorskip("onnx")

    def program():
        file = io.BytesIO()
        model = nn.Sequential(Model(), nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.Flatten())
        torch.onnx.export(model, (sample()[None],), file, dynamo=False)
        graph = onnx.load_from_string(file.getvalue()).graph
        constants = [attribute.t for node in graph.node for attribute in node.attribute]
        return [tensor.raw_data for tensor in (*graph.initializer, *constants)]

    assert_matches_stock(program)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16], ids=str)
@pytest.mark.parametrize("layer", [nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell, nn.RNNCell])
def test_dynamic_quantization(layer, dtype):
    def program():
        model = quantization.quantize_dynamic(nn.Sequential(layer(8, 8)), {layer}, dtype)
        return model(sample()[None] if layer in (nn.LSTM, nn.GRU) else sample())

    assert_matches_stock(program)


def test_quantized_embeddings():
    def program():
        config = {nn.EmbeddingBag: quantization.float_qparams_weight_only_qconfig}
        model = quantization.quantize_dynamic(nn.Sequential(nn.EmbeddingBag(8, 8)), config)
        return model(torch.randint(8, (2, 3)))

    assert_matches_stock(program)


def test_static_quantization():
    def program():
        layers = nn.Conv1d(4, 4, 1), nn.Linear(8, 8), nn.LayerNorm(8)
        model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
        model.qconfig = quantization.default_per_channel_qconfig
        model[3].qconfig = quantization.default_qconfig
        model = quantization.prepare(model.eval())
        model(sample()[None])
        return quantization.convert(model)(sample()[None])

    assert_matches_stock(program)


def through_a_future(x):
    future = torch.futures.Future()
    future.set_result(x)
    return future.then(lambda done: done.value() + 1).wait()


def per_channel(x):
    scales, zeros = torch.rand(4, dtype=torch.float64) + 1, torch.zeros(4, dtype=torch.int64)
    quantized = torch.quantize_per_channel(x, scales, zeros, 0, torch.qint8)
    return sample(), quantized.dequantize(), pickle.loads(pickle.dumps(quantized))


FUNCTIONS = {
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "pickle in C++": lambda x: torch._C._pickle_save([x]),
    "shared memory": lambda x: x.share_memory_(),
    "asarray": lambda x: torch.asarray(x.untyped_storage(), dtype=torch.float32),
    "printing": lambda x: str(x.to_sparse()),
    "future": through_a_future,
    "scales for each channel": per_channel,
    "fbgemm's int8": lambda x: torch.fbgemm_linear_quantize_weight(x),
    "fbgemm's float16": lambda x: torch.fbgemm_linear_fp16_weight(
        x, torch.fbgemm_pack_gemm_matrix_fp16(sample()), torch.randn(4)
    ),
    "asking for aliases": lambda x: torch._C._is_alias_of(x, sample()),
    "asking for copy-on-write": lambda x: torch._C._is_cow_tensor(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    assert_matches_stock(lambda: FUNCTIONS[name](sample()))


class Large(nn.Module):
    def forward(self, x):
        return x.repeat(1024, 1024)


def large(x):
    return x.repeat(1024, 1024)


@needs_jit
@pytest.mark.parametrize("source", [Large(), large], ids=["module", "function"])
def test_out_of_memory_in_torchscript_keeps_its_type(source):
    script = torch.jit.script(source)
    with torch.dtr.budget("1MiB"):
        with pytest.raises(torch.OutOfMemoryError, match="(?s)x.repeat.*cannot be met"):
            script(sample())
        with pytest.raises(RuntimeError) as caught:
            script(torch.ones(1, 1, 1))
        assert caught.type is RuntimeError


@needs_jit
@pytest.mark.filterwarnings("error:.*Dynamo does not know")
def test_a_script_is_called_from_compiled_code():
    function, module, x = traced_function(), scripted(), sample()
    step = torch.compile(lambda x: module(function(x.sin())), backend="eager")
    assert torch.equal(step(x), module(function(x.sin())))


def test_out_of_memory_in_a_stable_extension_keeps_its_type():
    ops = pytest.importorskip("torchvision.ops")
    image, boxes = torch.ones(1, 8, 8, 8), torch.tensor([[0.0, 0, 0, 4, 4]])

    def step():
        ops.roi_align(image, boxes, 256)

    with pytest.raises(torch.OutOfMemoryError), torch.dtr.budget("1MiB"):
        step()
    trials = torch.dtr.sweep(step, ["1GiB", "1MiB"], progress=False).trials
    assert [trial.error is None for trial in trials] == [True, False]
