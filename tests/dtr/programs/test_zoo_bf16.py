"""Every model of the zoo also trains bit for bit with its forward pass under bf16 autocast."""

import pytest
import test_zoo
import torch
from support import skip_on_the_double

import zoo

# Most CPUs emulate bf16, slowly and with large workspaces for convolutions.
ON_THE_CPU = ("transformer", "packed_gru", "maml", "deep_markov")


def autocasting(workload, device):
    class Autocasting(workload):
        def forward(self, *batch):
            with torch.autocast(device, torch.bfloat16):
                return super().forward(*batch)

    return Autocasting


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "cpu") for name in ON_THE_CPU),
        *(pytest.param(name, "cuda", marks=pytest.mark.cuda) for name in zoo.MODELS),
    ],
)
def test_trains_bit_for_bit_in_bf16(name, device, request, monkeypatch, full):
    if name not in ON_THE_CPU and not full:
        skip_on_the_double(device, "it is slow there, and left to --full")
    monkeypatch.setitem(zoo.MODELS, name, autocasting(zoo.MODELS[name], device))
    test_zoo.test_trains_bit_for_bit(name, device, request)
