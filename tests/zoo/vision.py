"""Models of images."""

import torch
import torch.nn.functional as F
from torch import nn

from zoo.workload import Workload, draw


def conv_unit(inputs, outputs, kernel=3, groups=1, stride=1):
    """Convolution, batch norm and an in-place ReLU."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class ImageClassifier(Workload):
    def __init__(self, net, batch, image, classes):
        super().__init__()
        self.net, self.batch, self.image, self.classes = net, batch, image, classes

    def sample(self):
        images = torch.randn(self.batch, 3, self.image, self.image)
        return images, torch.randint(self.classes, (self.batch,))

    def forward(self, images, labels):
        return F.cross_entropy(self.net(images), labels)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        outputs = 4 * width
        self.residual = nn.Sequential(
            conv_unit(inputs, width, 1),
            conv_unit(width, width, stride=stride),
            conv_unit(width, outputs, 1)[:-1],
        )
        changes_shape = inputs != outputs or stride != 1
        self.shortcut = (
            conv_unit(inputs, outputs, 1, stride=stride)[:-1] if changes_shape else nn.Identity()
        )

    def forward(self, x):
        return self.residual(x).add_(self.shortcut(x)).relu_()


class ResNet(ImageClassifier):
    """A bottleneck ResNet; ``layers=(3, 4, 6, 3)`` is ResNet-50, as torchvision has it."""

    def __init__(self, batch=8, image=96, layers=(2, 1, 1, 1), classes=10):
        net = nn.Sequential(conv_unit(3, 64, 7, stride=2), nn.MaxPool2d(3, 2, 1))
        inputs = 64
        for stage, count in enumerate(layers):
            width = 64 << stage
            for index in range(count):
                net.append(Bottleneck(inputs, width, stride=2 if stage and not index else 1))
                inputs = 4 * width
        net.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)])
        super().__init__(net, batch, image, classes)

    def blocks(self):
        return [module for module in self.net if isinstance(module, Bottleneck)]


class PatchEncoder(nn.Module):
    def __init__(self, image, patch, width, depth, heads, classes):
        super().__init__()
        self.embed = nn.Conv2d(3, width, patch, stride=patch)
        self.summary = nn.Parameter(torch.zeros(1, 1, width))
        self.position = nn.Parameter(0.02 * torch.randn((image // patch) ** 2 + 1, width))
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, heads, 4 * width, **options) for _ in range(depth))
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, images):
        patches = self.embed(images).flatten(2).mT
        tokens = torch.cat([self.summary.expand(len(images), -1, -1), patches], dim=1)
        return self.head(self.layers(tokens + self.position)[:, 0])


class ViT(ImageClassifier):
    """A vision transformer; ViT-B has patches of 16, a width of 768, and 12 layers and heads."""

    def __init__(self, batch=8, image=32, patch=4, width=32, depth=4, heads=4, classes=10):
        net = PatchEncoder(image, patch, width, depth, heads, classes)
        super().__init__(net, batch, image, classes)

    def blocks(self):
        return self.net.layers


class DenseNet(ImageClassifier):
    """torchvision's DenseNet, with dropout."""

    def __init__(self, batch=8, image=64, layers=(4, 4, 4), classes=10):
        from torchvision import models

        net = models.DenseNet(12, layers, num_init_features=16, drop_rate=0.1, num_classes=classes)
        super().__init__(net, batch, image, classes)


class UNet(Workload):
    """Segmentation with skip connections, which live from early in forward to its end."""

    def __init__(self, batch=4, image=32, width=8, depth=3):
        super().__init__()
        self.batch, self.image = batch, image
        widths = [width << level for level in range(depth + 1)]
        self.down = nn.ModuleList(map(self.double_conv, [3, *widths], widths))
        rising = widths[-2::-1]
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in rising)
        self.up = nn.ModuleList(self.double_conv(2 * w, w) for w in rising)
        self.head = nn.Conv2d(width, 1, 1)

    @staticmethod
    def double_conv(inputs, outputs):
        return nn.Sequential(conv_unit(inputs, outputs), conv_unit(outputs, outputs))

    def blocks(self):
        return [*self.down, *self.up]

    def sample(self):
        images = torch.randn(self.batch, 3, self.image, self.image)
        return images, (images[:, :1] > 0).float()

    def forward(self, x, masks):
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(torch.cat([skips.pop(), enlarge(x)], dim=1))
        return F.binary_cross_entropy_with_logits(self.head(x), masks)


class ValueIteration(Workload):
    """A value iteration network, which plans for as many rounds as its map is wide."""

    def __init__(self, batch=16, actions=8):
        super().__init__()
        self.batch, self.actions = batch, actions
        self.reward = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.Conv2d(8, 1, 1))
        self.transition = nn.Conv2d(2, actions, 3, padding=1, bias=False)
        self.policy = nn.Linear(actions, actions)

    def sample(self):
        size = draw(24, 32)
        maps = (torch.rand(self.batch, 2, size, size) < 0.2).float()
        positions = torch.randint(size, (2, self.batch))
        return maps, positions, torch.randint(self.actions, (self.batch,))

    def forward(self, maps, positions, moves):
        reward = self.reward(maps)
        value = torch.zeros_like(reward)
        for _ in range(maps.shape[-1]):
            q = self.transition(torch.cat([reward, value], dim=1))
            value = q.max(dim=1, keepdim=True).values
        rows, columns = positions
        here = q[torch.arange(self.batch, device=q.device), :, rows, columns]
        return F.cross_entropy(self.policy(here), moves)
