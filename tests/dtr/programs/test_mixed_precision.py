"""Autocast and GradScaler."""

import pytest
import torch
from support import assert_matches_stock, has_values
from training import WIDTH, assert_exact, batch, loss_of, network, state_of


@pytest.mark.parametrize("cache", [True, False], ids=["cached casts", "fresh casts"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(dtype, cache, device):
    def program():
        model = network(device)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            with torch.autocast(device, dtype, cache_enabled=cache):
                loss = loss_of(model, batch(device))
            loss.backward()
            optimizer.step()
        return loss, state_of(model)

    assert_exact(program, device, share=0.7)


def test_replay_ignores_the_autocast_state_of_its_caller(device):
    def program():
        weight = torch.randn(WIDTH, WIDTH, device=device)
        single = batch(device) @ weight
        with torch.autocast(device, torch.bfloat16):
            half = single @ weight
            mixed = single + half
        return single, half + 1, mixed

    single, half, _ = assert_matches_stock(program)
    assert (single.dtype, half.dtype) == (torch.float32, torch.bfloat16)


@pytest.mark.parametrize("fused", [False, True], ids=["plain", "fused"])
def test_grad_scaler_skips_and_takes_the_same_steps(fused, device):
    def program():
        model, scales = network(device), []
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        # The first step overflows, and the second does not.
        scaler = torch.amp.GradScaler(device, 2.0**30, backoff_factor=2.0**-22, growth_interval=2)
        for _ in range(3):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = loss_of(model, batch(device))
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, state_of(model), optimizer.state_dict()

    scales, *_ = assert_exact(program, device, share=0.7)
    if has_values(device):
        assert scales == [2.0**8, 2.0**8, 2.0**9]
