"""A probabilistic program."""

import torch
import torch.nn.functional as F
from torch import nn

from zoo.workload import Workload, draw


class DeepMarkov(Workload):
    """A deep Markov model of piano rolls of varying length, fitted by Pyro's ELBO."""

    def __init__(self, batch=32, notes=24, latent=16, width=32):
        super().__init__()
        self.batch, self.notes = batch, notes
        self.start = nn.Parameter(torch.zeros(latent))
        self.emit = nn.Sequential(nn.Linear(latent, width), nn.ReLU(), nn.Linear(width, notes))
        self.transit = nn.Sequential(
            nn.Linear(latent, width), nn.ReLU(), nn.Linear(width, 3 * latent)
        )
        self.look_ahead = nn.RNN(notes, width, nonlinearity="relu")
        self.recall = nn.Linear(latent, width)
        self.combine = nn.Linear(width, 2 * latent)

    def sample(self):
        lengths = torch.randint(8, draw(16, 24), (self.batch,))
        playing = torch.arange(int(lengths.max())).unsqueeze(1) < lengths
        return (torch.rand(*playing.shape, self.notes) < 0.2).float(), playing

    def model(self, rolls, playing):
        import pyro
        from pyro.distributions import Bernoulli, Normal

        z = self.start.expand(self.batch, -1)
        with pyro.plate("pieces", self.batch, device=rolls.device):
            for t in pyro.markov(range(len(rolls))):
                gate, proposal, spread = self.transit(z).chunk(3, dim=1)
                mean = torch.lerp(z.to(proposal.dtype), proposal, gate.sigmoid())
                prior = Normal(mean, F.softplus(spread))
                with pyro.poutine.mask(mask=playing[t]):
                    z = pyro.sample(f"z{t}", prior.to_event(1))
                    pyro.sample(f"x{t}", Bernoulli(logits=self.emit(z)).to_event(1), obs=rolls[t])

    def guide(self, rolls, playing):
        import pyro
        from pyro.distributions import Normal

        future = self.look_ahead(rolls.flip(0))[0].flip(0)
        z = self.start.expand(self.batch, -1)
        with pyro.plate("pieces", self.batch, device=rolls.device):
            for t in pyro.markov(range(len(rolls))):
                mean, spread = self.combine((self.recall(z).tanh() + future[t]) / 2).chunk(2, dim=1)
                with pyro.poutine.mask(mask=playing[t]):
                    z = pyro.sample(f"z{t}", Normal(mean, F.softplus(spread)).to_event(1))

    def forward(self, rolls, playing):
        from pyro.infer import Trace_ELBO

        loss = Trace_ELBO().differentiable_loss(self.model, self.guide, rolls, playing)
        return loss / playing.sum()
