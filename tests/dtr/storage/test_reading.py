"""Reading, copying and saving tensors that are evicted at that moment."""

import copy
import io
import pickle
import zipfile

import numpy as np
import pytest
import torch
from support import assert_matches_stock, assert_replayed, assert_same
from training import assert_exact, batch, loss_of, network, state_of


def through_torch_save(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    # Later releases refuse weights_only for the format from before zip files.
    return torch.load(file, weights_only=not options or torch.__version__ < "2.15")


def through_safetensors(tensor):
    safetensors = pytest.importorskip("safetensors.torch")
    return safetensors.load(safetensors.save({"tensor": tensor.contiguous()}))


def printed(tensor):
    file = io.StringIO()
    print(tensor, file=file)
    return file.getvalue()


READERS = {
    "print": printed,
    "format": lambda t: f"{t[1, 2]:.9f}",
    "item": lambda t: t[1, 2].item(),
    "bool": lambda t: bool(t[1, 2]),
    "tolist": lambda t: t.tolist(),
    "iteration": lambda t: [float(element) for element in t[0]],
    "numpy": lambda t: t.cpu().numpy(),
    "numpy-forced": lambda t: t.numpy(force=True),
    "asarray": lambda t: np.asarray(t.cpu()),
    "dlpack": torch.from_dlpack,
    "dlpack-capsule": lambda t: torch.from_dlpack(torch.utils.dlpack.to_dlpack(t)),
    "dlpack-numpy": lambda t: np.from_dlpack(t.cpu()).copy(),
    "storage": lambda t: t.untyped_storage().cpu().tolist()[:64],
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda t: pickle.loads(pickle.dumps(t)),
    "torch.save": through_torch_save,
    "torch.save-legacy": lambda t: through_torch_save(t, _use_new_zipfile_serialization=False),
    "safetensors": through_safetensors,
}


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t[3:9].t()], ids=["whole", "view"])
@pytest.mark.parametrize("reader", READERS)
def test_reading_an_evicted_tensor(reader, view, device):
    source = batch(device)
    expected = READERS[reader](view(source.sin()))
    with torch.dtr.check():
        tensor = view(source.sin())
        assert torch.dtr.is_evicted(tensor)
        actual = READERS[reader](tensor)
        assert_replayed("aten::sin")
        source.cos()  # Evicts again, and must spare memory that was handed out.
        assert_same(actual, expected)


@pytest.mark.parametrize("share", [torch.Tensor.numpy, torch.from_dlpack], ids=["numpy", "dlpack"])
def test_shared_memory_stays_shared(share):
    def program():
        tensor = batch().exp()
        before = tensor * 2
        alias = share(tensor)
        between = tensor * 3
        alias[0] = 7
        after = tensor * 4
        tensor[1] = 8
        return before, between, after, tensor, alias

    assert_matches_stock(program)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_torch_save])
def test_views_of_one_storage_stay_views(duplicate, device):
    def program():
        base = batch(device).exp()
        whole, row = duplicate([base, base[3]])
        row.zero_()
        return base, whole, row

    _, whole, _ = assert_matches_stock(program)
    assert not whole[3].any()


def test_resuming_from_a_checkpoint(device):
    def train(model, optimizer):
        optimizer.zero_grad()
        loss_of(model, batch(device)).backward()
        optimizer.step()

    def program():
        model = network(device)
        optimizer = torch.optim.Adam(model.parameters())
        train(model, optimizer)
        weights, moments = through_torch_save([model.state_dict(), optimizer.state_dict()])
        train(model, optimizer)
        later = model(batch(device)).detach()
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        train(model, optimizer)
        return later, state_of(copy.deepcopy(model)), state_of(model)

    assert_exact(program, device, share=0.7)


def test_saved_file_is_the_one_that_stock_writes(device, tmp_path):
    def program():
        model = network(device)
        output = model(batch(device))
        output.sum().backward()
        torch.save({"output": output, "row": output[3], "state": state_of(model)}, tmp_path / "f")
        with zipfile.ZipFile(tmp_path / "f") as file:
            members = {name: file.read(name) for name in file.namelist()}
        return members, torch.load(tmp_path / "f", weights_only=True)

    members, _ = assert_matches_stock(program)
    assert b"dtr" not in members["f/data.pkl"]
