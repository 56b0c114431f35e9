"""An operator in Triton, which needs its kernel to be a global of a module."""

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def doubling(source, target, size, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + places, 2 * tl.load(source + places, places < size), places < size)


@torch.library.triton_op("dtr_tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    result = torch.empty_like(x)
    torch.library.wrap_triton(doubling)[(triton.cdiv(x.numel(), BLOCK),)](
        x, result, x.numel(), BLOCK
    )
    return result
