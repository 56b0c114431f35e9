"""Train ResNet-50 and distilgpt2 in 40% of the memory, and compare with stock bit for bit."""

import contextlib
import functools
import time
from pydoc_data.topics import topics

import torch
from torchvision.models import resnet50
from transformers import AutoModelForCausalLM, AutoTokenizer


def resnet():
    model = resnet50()
    batches = [(torch.randn(12, 3, 224, 224), torch.randint(1000, (12,))) for _ in range(3)]
    return model, batches, lambda x, y: torch.nn.functional.cross_entropy(model(x), y)


def distilgpt2(name="distilbert/distilgpt2"):
    model = AutoModelForCausalLM.from_pretrained(name).train()  # Turns dropout on.
    text = topics["specialnames"]  # A chapter of Python's manual.
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids
    batches = [(chunk, chunk) for chunk in tokens.split(1024, dim=1)[:3]]
    return model, batches, lambda x, y: model(x, labels=y).loss


def train(setup, block):
    """Return the bytes of all that training produced, and its seconds."""
    torch.manual_seed(0)
    model, batches, loss_of = setup()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    losses, start = [], time.perf_counter()
    for inputs, targets in batches:
        optimizer.zero_grad()
        with block():
            loss = loss_of(inputs, targets)
            loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    seconds = time.perf_counter() - start
    gradients = [weight.grad for weight in model.parameters()]
    produced = [*losses, *gradients, *model.state_dict().values(), torch.get_rng_state()]
    return [tensor.numpy().tobytes() for tensor in produced], seconds


def compare(setup):
    expected, seconds = train(setup, contextlib.nullcontext)
    print(f"{setup.__name__}: stock takes {seconds:.1f} s")
    limit = "100%"  # Of the machine: never reached, so this run finds the peak.
    for title in ("unbudgeted", "at 40%"):
        actual, seconds = train(setup, functools.partial(torch.dtr.budget, limit))
        assert actual == expected, "losses, gradients, weights, buffers or random state differ"
        stats = torch.dtr.stats()
        print(
            f"  {title}: peak {stats.peak_bytes / 2**20:.0f} MiB, "
            f"{stats.rematerializations} replays a step, {seconds:.1f} s, same bits as stock"
        )
        limit = int(0.4 * stats.peak_bytes)


compare(resnet)
compare(distilgpt2)
