"""Networks that are put together anew, from a library of modules, for each input."""

import torch
import torch.nn.functional as F
from torch import nn

from zoo.vision import conv_unit
from zoo.workload import Workload, draw


class Function(nn.Module):
    """One function of a program: a residual block over ``arity`` feature maps."""

    def __init__(self, arity, width):
        super().__init__()
        self.arity = arity
        self.merge = nn.Conv2d(arity * width, width, 1)
        self.refine = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
        )

    def forward(self, arguments):
        x = self.merge(torch.cat(arguments, dim=1)).relu()
        return (x + self.refine(x)).relu()


class ModuleNetwork(Workload):
    """CLEVR-style program execution: each question is a tree of functions run on its image."""

    def __init__(self, batch=6, width=8, answers=10):
        super().__init__()
        self.batch, self.answers = batch, answers
        self.stem = conv_unit(3, width)
        self.functions = nn.ModuleList(Function(arity, width) for arity in (1, 1, 1, 1, 2, 2))
        self.head = nn.Linear(width, answers)

    def write_program(self, depth):
        """A function's index followed by its arguments; ``None`` stands for the scene."""
        if depth == 0:
            return None
        index = draw(0, len(self.functions))
        arity = self.functions[index].arity
        return index, *(self.write_program(depth - 1) for _ in range(arity))

    def sample(self):
        programs = [self.write_program(draw(2, 6)) for _ in range(self.batch)]
        answers = torch.randint(self.answers, (self.batch,))
        return torch.randn(self.batch, 3, 24, 24), programs, answers

    def execute(self, program, scene):
        if program is None:
            return scene
        index, *arguments = program
        return self.functions[index]([self.execute(argument, scene) for argument in arguments])

    def forward(self, images, programs, answers):
        results = map(self.execute, programs, self.stem(images).split(1))
        return F.cross_entropy(self.head(torch.cat(list(results)).mean((2, 3))), answers)


class Supernet(Workload):
    """Inference in a NAS supernet: scoring one sampled architecture on shared weights.

    There is no backward. Memory goes to the layers' outputs, as any later layer may read them.
    """

    def __init__(self, batch=8, width=8, depth=20):
        super().__init__()
        self.batch = batch
        self.stem = conv_unit(3, width)
        self.layers = nn.ModuleList(self.candidates(width) for _ in range(depth))
        self.head = nn.Linear(width, 10)
        self.eval()

    @staticmethod
    def candidates(width):
        separable = nn.Sequential(conv_unit(width, width, 5, width), conv_unit(width, width, 1))
        pools = nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 1, 1)
        return nn.ModuleList([conv_unit(width, width), separable, *pools])

    def sample(self):
        choices = [(draw(0, len(layer)), draw(0, i + 1)) for i, layer in enumerate(self.layers)]
        return torch.randn(self.batch, 3, 32, 32), choices, torch.randint(10, (self.batch,))

    @torch.no_grad()
    def forward(self, images, choices, labels):
        outputs = [self.stem(images)]
        for layer, (candidate, skip) in zip(self.layers, choices, strict=True):
            outputs.append(layer[candidate](outputs[-1]) + outputs[skip])
        pooled = torch.stack([output.mean((2, 3)) for output in outputs]).mean(0)
        return F.cross_entropy(self.head(pooled), labels)
