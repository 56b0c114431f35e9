"""Models that differentiate through an inner training loop."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

from zoo.workload import Workload, draw


def mlp(inputs, width, outputs):
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.Tanh(),
        nn.Linear(width, width),
        nn.Tanh(),
        nn.Linear(width, outputs),
    )


def descend(loss, weights, rate):
    """One step of gradient descent that can itself be differentiated."""
    gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
    return {name: weights[name] - rate * g for name, g in zip(weights, gradients, strict=True)}


class UnrolledGAN(Workload):
    """A generator trained against a discriminator that is several updates ahead."""

    def __init__(self, batch=256, width=32, unroll=5):
        super().__init__()
        self.batch, self.unroll = batch, unroll
        self.generator = mlp(8, width, 2)
        self.discriminator = mlp(2, width, 1)

    def sample(self):
        angles = torch.randint(8, (self.batch,)) * (math.pi / 4)
        return (torch.stack([angles.cos(), angles.sin()], 1) + 0.02 * torch.randn(self.batch, 2),)

    def discriminator_loss(self, weights, real):
        fake = self.generator(torch.randn(self.batch, 8, device=real.device))
        on_real, on_fake = (functional_call(self.discriminator, weights, x) for x in (real, fake))
        return F.softplus(-on_real).mean() + F.softplus(on_fake).mean()

    def forward(self, real):
        weights = dict(self.discriminator.named_parameters())
        for _ in range(self.unroll):
            weights = descend(self.discriminator_loss(weights, real), weights, rate=0.1)
        return -self.discriminator_loss(weights, real)


class FewShot(Workload):
    """Tasks of five classes, each with a support set to learn from and a query set."""

    def __init__(self, tasks, shots, width):
        super().__init__()
        self.tasks, self.shots = tasks, shots
        stages = [
            nn.Sequential(
                nn.Conv2d(inputs, width, 3, padding=1),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
                nn.MaxPool2d(2),
            )
            for inputs in (1, width, width)
        ]
        self.learner = nn.Sequential(*stages, nn.Flatten(), nn.Linear(4 * width, 5))

    def sample(self):
        labels = torch.arange(5).repeat(self.shots)
        return torch.randn(self.tasks, 2, len(labels), 1, 16, 16), labels

    def task_loss(self, weights, images, labels):
        return F.cross_entropy(functional_call(self.learner, weights, images), labels)

    def adapt(self, support, labels):
        """Return the learner's weights after it has seen the support set."""
        raise NotImplementedError

    def forward(self, tasks, labels):
        losses = [
            self.task_loss(self.adapt(shown, labels), asked, labels) for shown, asked in tasks
        ]
        return torch.stack(losses).mean()


class MAML(FewShot):
    """Second-order model-agnostic meta-learning of a small CNN."""

    def __init__(self, tasks=2, shots=2, width=8, updates=3):
        super().__init__(tasks, shots, width)
        self.updates = updates

    def adapt(self, support, labels):
        weights = dict(self.learner.named_parameters())
        for _ in range(self.updates):
            weights = descend(self.task_loss(weights, support, labels), weights, rate=0.1)
        return weights


class MetaLSTM(FewShot):
    """A meta-learner LSTM whose cell state is the learner's weights, updated through its gates."""

    def __init__(self, tasks=2, shots=2, width=8, updates=5):
        super().__init__(tasks, shots, width)
        self.updates = updates
        self.reader = nn.LSTMCell(2, 8)
        self.gates = nn.Linear(8 + 1, 2)

    def unflatten(self, flat):
        like = dict(self.learner.named_parameters())
        parts = flat.split([weight.numel() for weight in like.values()])
        return {name: part.view_as(like[name]) for name, part in zip(like, parts, strict=True)}

    def adapt(self, support, labels):
        flat, state = nn.utils.parameters_to_vector(self.learner.parameters()), None
        for _ in range(self.updates):
            current = flat.detach().requires_grad_()
            loss = self.task_loss(self.unflatten(current), support, labels)
            (gradient,) = torch.autograd.grad(loss, current)
            state = self.reader(torch.stack([gradient, loss.detach().expand_as(flat)], 1), state)
            keep, rate = self.gates(torch.cat([state[0], flat.unsqueeze(1)], 1)).unbind(1)
            flat = (keep + 5).sigmoid() * flat - (rate - 3).sigmoid() * gradient
        return self.unflatten(flat)


class LearnedOptimizer(Workload):
    """A coordinate-wise LSTM that learns to minimize quadratics, over a random horizon."""

    def __init__(self, batch=16, dimensions=10, width=16):
        super().__init__()
        self.batch, self.dimensions = batch, dimensions
        self.first, self.second = nn.LSTMCell(2, width), nn.LSTMCell(width, width)
        self.update = nn.Linear(width, 1)

    def sample(self):
        matrices = torch.randn(self.batch, self.dimensions, self.dimensions)
        return matrices, torch.randn(self.batch, self.dimensions, 1), draw(12, 20)

    def forward(self, matrices, targets, horizon):
        point = torch.randn_like(targets).requires_grad_()
        first = second = None
        total = 0
        for _ in range(horizon):
            loss = F.mse_loss(matrices @ point, targets)
            total = total + loss
            gradient = torch.autograd.grad(loss, point, retain_graph=True)[0].flatten()
            features = [(gradient.abs() + 1e-8).log() / 10, gradient.sign()]
            first = self.first(torch.stack(features, 1), first)
            second = self.second(first[0], second)
            point = point + 0.1 * self.update(second[0]).view_as(point)
        return total / horizon
