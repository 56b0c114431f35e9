"""The history counts, and is dropped when it is not worth its bytes."""

import torch
from support import assert_replayed, assert_same

MIB = 1 << 20
STEPS = 20_000


def longest_history(steps):
    value, longest = torch.ones(1024), 0
    for step in range(steps):
        value = value.sin()
        if step % 100 == 0:
            longest = max(longest, torch.dtr.stats().history_length)
    return longest


def test_a_long_loop_keeps_a_short_history():
    with torch.dtr.budget("16MiB"):
        assert longest_history(STEPS) < 1000


def test_a_long_loop_beside_evicted_tensors_leaves_them_evicted():
    x = torch.rand(MIB)
    with torch.dtr.budget("16MiB"):
        results = [x * i for i in range(32)]
        assert longest_history(STEPS) < 2000
        assert torch.dtr.stats().rematerializations == 0
        assert_same(results[1], x)
        del results
    assert_replayed("aten::mul")


def test_the_peak_counts_the_history():
    x = torch.ones(1024)
    with torch.dtr.budget("1GiB"):
        results = [x * i for i in range(4096)]
        assert torch.dtr.stats().peak_bytes > 1.2 * len(results) * x.nbytes


def test_a_static_cache_that_fits_is_never_replayed():
    weights = torch.randn(4, 64, 64) / 8

    @torch.no_grad()
    def generate():
        caches, token = [torch.zeros(32, 128, 64) for _ in weights], torch.ones(32, 1, 64)
        for position in range(128):
            for cache, weight in zip(caches, weights, strict=True):
                cache[:, position : position + 1] = token @ weight
                token = ((token @ cache.mT).softmax(-1) @ cache + token).tanh()
        return token

    expected = generate()
    for limit in ("5.5MiB", "6MiB", "8MiB"):
        with torch.dtr.budget(limit):
            assert_same(generate(), expected)
        assert torch.dtr.stats().rematerializations == 0
