"""Recurrent and recursive models, whose graphs take their shape from the data."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from zoo.workload import Workload, draw


class Segment(nn.Module):
    """An LSTM cell run over consecutive time steps."""

    def __init__(self, width):
        super().__init__()
        self.gates = nn.Linear(2 * width, 4 * width)

    def forward(self, inputs, hidden, cell):
        for x in inputs:
            update, write, keep, show = self.gates(torch.cat([x, hidden], dim=1)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + write.sigmoid() * update.tanh()
            hidden = show.sigmoid() * cell.tanh()
        return hidden, cell


class UnrolledLSTM(Workload):
    """An LSTM stepped from Python, over sequences of 3/4 of ``length`` up to ``length``."""

    def __init__(self, batch=32, width=32, length=48):
        super().__init__()
        self.batch, self.width, self.length = batch, width, length
        self.segment = Segment(width)
        self.head = nn.Linear(width, 10)

    def blocks(self):
        return [self.segment]

    def sample(self):
        length = draw(self.length * 3 // 4, self.length + 1)
        return torch.randn(length, self.batch, self.width), torch.randint(10, (self.batch,))

    def forward(self, inputs, labels):
        hidden = cell = inputs.new_zeros(self.batch, self.width)
        # Segments of sqrt(length) steps are the best that hand-placed checkpoints can do.
        for steps in inputs.split(math.isqrt(len(inputs))):
            hidden, cell = self.segment(steps, hidden, cell)
        return F.cross_entropy(self.head(hidden), labels)


def run_packed(rnn, inputs, lengths):
    """Run ``rnn`` over padded sequences, skipping the padding."""
    outputs, _ = rnn(pack_padded_sequence(inputs, lengths, enforce_sorted=False))
    return pad_packed_sequence(outputs, total_length=len(inputs))[0]


class PackedRNN(Workload):
    """A tagger over packed sequences, on PyTorch's multi-layer modules (cuDNN's on CUDA)."""

    kind: type[nn.RNNBase]

    def __init__(self, batch=32, width=32, length=12, depth=5, vocabulary=32):
        super().__init__()
        self.batch, self.length, self.vocabulary = batch, length, vocabulary
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(self.kind(width, width, num_layers=2) for _ in range(depth))
        self.head = nn.Linear(width, vocabulary)

    def sample(self):
        tokens, tags = torch.randint(self.vocabulary, (2, self.length, self.batch))
        return tokens, tags, [draw(self.length // 2, self.length + 1) for _ in range(self.batch)]

    def forward(self, tokens, tags, lengths):
        x = self.embed(tokens)
        for layer in self.layers:
            x = x + F.dropout(run_packed(layer, x, lengths), 0.1)
        return F.cross_entropy(self.head(x).flatten(0, 1), tags.flatten())


class PackedLSTM(PackedRNN):
    kind = nn.LSTM


class PackedGRU(PackedRNN):
    kind = nn.GRU


class TreeCell(nn.Module):
    """A binary TreeLSTM node, with one forget gate for each child."""

    def __init__(self, width):
        super().__init__()
        self.gates = nn.Linear(2 * width, 5 * width)

    def forward(self, left_hidden, left_cell, right_hidden, right_cell):
        gates = self.gates(torch.cat([left_hidden, right_hidden], dim=1))
        update, write, keep_left, keep_right, show = gates.chunk(5, dim=1)
        cell = write.sigmoid() * update.tanh()
        cell = cell + keep_left.sigmoid() * left_cell + keep_right.sigmoid() * right_cell
        return show.sigmoid() * cell.tanh(), cell


class TreeLSTM(Workload):
    """A TreeLSTM that recurses over a new random tree in each batch."""

    def __init__(self, batch=32, width=32, leaves=48):
        super().__init__()
        self.batch, self.width, self.leaves = batch, width, leaves
        self.leaf = nn.Linear(width, width)
        self.node = TreeCell(width)
        self.head = nn.Linear(width, 5)

    def blocks(self):
        return [self.node]

    def grow(self, leaves):
        if leaves == 1:
            return torch.randn(self.batch, self.width)
        left = draw(1, leaves)
        return self.grow(left), self.grow(leaves - left)

    def sample(self):
        return self.grow(self.leaves), torch.randint(5, (self.batch,))

    def encode(self, tree):
        if isinstance(tree, torch.Tensor):
            cell = self.leaf(tree)
            return cell.tanh(), cell
        left, right = tree
        return self.node(*self.encode(left), *self.encode(right))

    def forward(self, tree, labels):
        hidden, _ = self.encode(tree)
        return F.cross_entropy(self.head(hidden), labels)


class DeepSpeech(Workload):
    """Convolutions, bidirectional LSTMs and a CTC loss over utterances of varying length."""

    def __init__(self, batch=8, bands=16, width=16, depth=6, letters=12):
        super().__init__()
        self.batch, self.bands, self.letters = batch, bands, letters
        self.listen = nn.Sequential(
            nn.Conv1d(bands, 2 * width, 5, stride=2, padding=2),
            nn.BatchNorm1d(2 * width),
            nn.Hardtanh(0, 20, inplace=True),
        )
        self.layers = nn.ModuleList(
            nn.LSTM(2 * width, width, bidirectional=True) for _ in range(depth)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(2 * width) for _ in range(depth))
        self.head = nn.Linear(2 * width, letters)

    def sample(self):
        frames = [draw(64, 96) for _ in range(self.batch)]
        texts = [[draw(1, self.letters) for _ in range(draw(4, 12))] for _ in frames]
        return torch.randn(self.batch, self.bands, max(frames)), frames, texts

    def forward(self, spectra, frames, texts):
        x = self.listen(spectra).permute(2, 0, 1)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = norm(layer(x)[0].flatten(0, 1)).view(x.shape)
        # CUDA has no deterministic backward of the CTC loss, so it is taken on the CPU.
        return F.ctc_loss(
            self.head(x).log_softmax(-1).cpu(),
            torch.tensor([letter for text in texts for letter in text]),
            input_lengths=torch.tensor(frames) // 2,
            target_lengths=torch.tensor([len(text) for text in texts]),
        )
