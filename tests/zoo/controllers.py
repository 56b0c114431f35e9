"""Recurrent controllers that steer their own computation or memory."""

import torch
import torch.nn.functional as F
from torch import nn

from zoo.workload import Workload, draw


class AdaptiveComputation(Workload):
    """Adaptive Computation Time: each example ponders until its own halting unit says stop."""

    def __init__(self, batch=64, bits=16, width=32, length=8, patience=8):
        super().__init__()
        self.batch, self.bits, self.length, self.patience = batch, bits, length, patience
        self.cell = nn.GRUCell(bits + 1, width)
        self.halt = nn.Linear(width, 1)
        self.head = nn.Linear(width, 1)
        nn.init.constant_(self.halt.bias, -1.0)
        nn.init.normal_(self.halt.weight, std=0.5)

    def sample(self):
        inputs = torch.randint(2, (self.length, self.batch, self.bits)).float()
        return inputs, inputs.sum((0, 2)) % 2

    def ponder(self, x, state):
        """Return the halting-weighted mean of the states, and what the pondering cost."""
        running = torch.arange(self.batch, device=x.device)
        left = x.new_ones(self.batch, 1)
        mean, cost = torch.zeros_like(state), x.new_zeros(())
        for turn in range(self.patience):
            state = self.cell(F.pad(x[running], (0, 1), value=float(turn == 0)), state)
            chance = self.halt(state).sigmoid()
            stops = (chance > left - 0.01) | (turn == self.patience - 1)
            mean = mean.index_add(0, running, torch.where(stops, left, chance) * state)
            cost = cost + len(running) + left[stops].sum()
            goes_on = ~stops.squeeze(1)
            if not goes_on.any():
                break
            running, state, left = running[goes_on], state[goes_on], (left - chance)[goes_on]
        return mean, cost / self.batch

    def forward(self, inputs, parity):
        state, total = inputs.new_zeros(self.batch, self.cell.hidden_size), 0
        for x in inputs:
            state, cost = self.ponder(x, state)
            total = total + cost
        guess = self.head(state).squeeze(1)
        return F.binary_cross_entropy_with_logits(guess, parity) + 0.01 * total


class NeuralStack(Workload):
    """An LSTM that learns to reverse sequences with a differentiable stack, grown every step."""

    def __init__(self, batch=32, width=16):
        super().__init__()
        self.batch, self.width = batch, width
        self.controller = nn.LSTMCell(2 * width, width)
        self.commands = nn.Linear(width, 2 + 2 * width)

    def sample(self):
        return (torch.randn(draw(10, 16), self.batch, self.width),)

    @staticmethod
    def above(strengths):
        """For each entry, the total strength of the entries on top of it."""
        return strengths @ strengths.new_ones(2 * strengths.shape[1:]).tril(-1)

    def forward(self, sequence):
        values = sequence.new_zeros(self.batch, 0, self.width)
        strengths = sequence.new_zeros(self.batch, 0)
        read, state, outputs = torch.zeros_like(sequence[0]), None, []
        for x in torch.cat([sequence, torch.zeros_like(sequence)]):
            state = self.controller(torch.cat([x, read], dim=1), state)
            push, pop, value, output = self.commands(state[0]).split([1, 1, *[self.width] * 2], 1)
            popped = (pop.sigmoid() - self.above(strengths)).relu()
            strengths = torch.cat([(strengths - popped).relu(), push.sigmoid()], dim=1)
            values = torch.cat([values, value.tanh().unsqueeze(1)], dim=1)
            weights = torch.minimum(strengths, (1 - self.above(strengths)).relu())
            read = (weights.unsqueeze(1) @ values).squeeze(1)
            outputs.append(output)
        return F.mse_loss(torch.stack(outputs[len(sequence) :]), sequence.flip(0))
