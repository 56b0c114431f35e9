"""What people do today to save memory, applied to a model of the zoo."""

import functools

import torch
from torch.utils import checkpoint

from bench.plan import Contender, Kind
from zoo import Workload

_CHUNKS = 8
_aten = torch.ops.aten
# Selective checkpointing keeps the results of these, and recomputes the cheap operators between.
_EXPENSIVE = [
    _aten.mm.default,
    _aten.addmm.default,
    _aten.bmm.default,
    _aten.convolution.default,
    _aten._scaled_dot_product_flash_attention_for_cpu.default,
    _aten._scaled_dot_product_flash_attention.default,
    _aten._scaled_dot_product_efficient_attention.default,
    _aten._scaled_dot_product_cudnn_attention.default,
]


def prepare(model: Workload, contender: Contender) -> None:
    """Change the model as the contender asks."""
    if contender.compiled:
        _compile([model] if contender.whole else model.blocks(), contender.saving)
    if contender.chunked:
        model.chunks = _CHUNKS
    if contender.kind is Kind.CHECKPOINT:
        _checkpoint_blocks(model)
        if contender.chunked:
            model.loss = functools.partial(_checkpointed, model.loss, {})
    elif contender.kind is Kind.SAVE_ON_CPU:
        model.forward = functools.partial(_saving_on_cpu, model.forward)
    elif contender.kind is Kind.SELECTIVE:
        policy = functools.partial(checkpoint.create_selective_checkpoint_contexts, _EXPENSIVE)
        _checkpoint_blocks(model, context_fn=policy)
    elif contender.kind is Kind.REMAT:
        _mark_regions(model)
    elif contender.kind is Kind.COMPILED:
        _compile(model.blocks() if contender.per_block else [model], contender.share)


def _compile(modules, activation_memory_budget: float) -> None:
    from torch._functorch import config

    config.activation_memory_budget = activation_memory_budget
    for module in modules:
        # `module.compile()` would silently leave out the classes of `torch.nn`.
        module.forward = torch.compile(module.forward, backend=_inductor(activation_memory_budget))


@functools.cache
def _inductor(_activation_memory_budget: float):
    """One for each, or Dynamo would give all contenders of a process the first one's graphs."""
    from torch._inductor.compile_fx import compile_fx

    return functools.partial(compile_fx)


def _saving_on_cpu(forward, *args):
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        return forward(*args)


def _checkpoint_blocks(model: Workload, **options) -> None:
    for block in model.blocks():
        block.forward = functools.partial(_checkpointed, block.forward, options)


def _checkpointed(forward, options, *args, **kwargs):
    function = functools.partial(forward, **kwargs)
    return checkpoint.checkpoint(function, *args, use_reentrant=False, **options)


class _RandomState:
    """What torch-remat needs in order to draw the same dropout masks again."""

    def __init__(self, device: torch.device) -> None:
        self._generators = torch.cuda if device.type == "cuda" else torch

    def snapshot(self) -> torch.Tensor:
        return self._generators.get_rng_state()

    def restore(self, state: torch.Tensor) -> None:
        self._generators.set_rng_state(state)


def _mark_regions(model: Workload) -> None:
    """Recompute each block, but for its linear and convolutional layers."""
    import torch_remat as remat

    def kept(forward, name, *args):
        result = remat.region(forward, name, recompute=False)(*args)
        remat.recompute_needs_tensor(result)
        return result

    hooks = (_RandomState(next(model.parameters()).device),)
    for block in model.blocks():
        for name, layer in block.named_modules():
            if getattr(layer, "weight", torch.empty(0)).dim() > 1:
                layer.forward = functools.partial(kept, layer.forward, name)
        block.forward = remat.checkpoint(recompute_state_hooks=hooks)(block.forward)
