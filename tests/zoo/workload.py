"""What every model of the zoo has in common."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.utils._pytree import tree_map_only


class Workload(nn.Module):
    """A model with its data and its loss: ``workload(*workload.next_batch())`` is a scalar.

    Sizes are constructor arguments, and their defaults suit a test. Weights, data and noise all
    come from torch's default generators, so ``torch.manual_seed`` fixes a whole run.
    """

    def sample(self) -> tuple:
        """Draw the arguments of ``forward``, on the CPU."""
        raise NotImplementedError

    def blocks(self) -> Iterable[nn.Module]:
        """The modules that one would wrap in ``torch.utils.checkpoint`` by hand."""
        return ()

    def next_batch(self) -> tuple:
        """Draw the arguments of ``forward``, on the device of the weights."""
        device = next(self.parameters()).device
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), self.sample())

    def step(self, batch: tuple) -> torch.Tensor:
        """Run forward and, unless the model is for inference, backward. Return the loss."""
        loss = self(*batch)
        if self.training:
            loss.backward()
        return loss.detach()

    def gradient_bytes(self) -> int:
        """The size of the gradients that the last step left."""
        return sum(p.grad.nbytes for p in self.parameters() if p.grad is not None)


def draw(low: int, high: int) -> int:
    """A random integer from ``low`` up to but without ``high``."""
    return int(torch.randint(low, high, ()))
