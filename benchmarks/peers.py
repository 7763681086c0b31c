"""The libraries that pyqad is timed against. Each is used as its documentation shows, behind one small interface."""

from functools import partial

import numpy as np
import torch
import zuko
from nflows import distributions, flows, transforms
from torch import nn
from torchdiffeq import odeint, odeint_adjoint


class Peer:
    """A log-density module on standardised rows, trained by Adam on batches drawn with replacement."""

    def __init__(self, build, X, *, lr, batchsize, seed=0, device="cpu"):
        torch.manual_seed(seed)
        self.mean, self.std = X.mean(0), np.where(X.std(0) > 0, X.std(0), 1)
        self.device, self.batchsize = device, batchsize
        self.rows = self._scaled(X)
        self.model = build(X.shape[1]).to(device)
        self.optimiser = torch.optim.Adam(self.model.parameters(), lr)

    def train(self, steps, loss=lambda log_density: -log_density.mean(), noise=0.0):
        self.model.train()
        for _ in range(steps):
            batch = self.rows[torch.randint(len(self.rows), (self.batchsize,), device=self.device)]
            self.optimiser.zero_grad()
            loss(self.model(batch + noise * torch.randn_like(batch) if noise else batch)).backward()
            self.optimiser.step()
        return self

    def score_samples(self, X, chunk=8192):
        self.model.eval()
        with torch.no_grad():
            scores = torch.cat([self.model(part) for part in self._scaled(X).split(chunk)])
        return scores.cpu().numpy() - np.log(self.std).sum()

    def _scaled(self, X):
        return torch.as_tensor((X - self.mean) / self.std, dtype=torch.float32, device=self.device)


class Zuko(nn.Module):
    def __init__(self, kind, nflows, hdim, nlayers, features):
        super().__init__()
        flow = {"MAF": zuko.flows.MAF, "RealNVP": zuko.flows.RealNVP}[kind]
        self.flow = flow(features, transforms=nflows, hidden_features=[hdim] * (nlayers - 1))

    def forward(self, x):
        return self.flow().log_prob(x)


class Conditioner(nn.Module):
    def __init__(self, hdim, nlayers, inputs, outputs):
        super().__init__()
        self.network = zuko.nn.MLP(inputs, outputs, [hdim] * (nlayers - 1))

    def forward(self, x, context=None):
        return self.network(x)


class NFlows(nn.Module):
    def __init__(self, kind, nflows, hdim, nlayers, features):
        super().__init__()
        steps = []
        for index in range(nflows):
            if kind == "MAF":
                options = {"num_blocks": nlayers - 2, "use_residual_blocks": False}
                steps.append(transforms.MaskedAffineAutoregressiveTransform(features, hdim, **options))
                steps.append(transforms.ReversePermutation(features))
            else:
                mask = (torch.arange(features) + index) % 2
                steps.append(transforms.AffineCouplingTransform(mask, partial(Conditioner, hdim, nlayers)))
        self.flow = flows.Flow(transforms.CompositeTransform(steps), distributions.StandardNormal([features]))

    def forward(self, x):
        return self.flow.log_prob(x)


class AdjointFFJORD(nn.Module):
    """FFJORD as in its paper, with the solver dopri5 at a tolerance of 1e-5.

    It trains with the adjoint method and Hutchinson's estimate of the trace, and scores with autograd's exact trace.
    """

    def __init__(self, hdim, nhidden, features):
        super().__init__()
        self.field = zuko.nn.MLP(features, features, [hdim] * (nhidden + 1), activation=nn.Tanh)
        nn.init.zeros_(self.field[-1].weight)

    def forward(self, x):
        probes = [torch.randn_like(x).sign()] if self.training else torch.eye(x.shape[1], device=x.device)

        def derivative(_time, state):
            with torch.enable_grad():
                z = state[0].requires_grad_()
                velocity = self.field(z)
                pull = partial(torch.autograd.grad, velocity, z, create_graph=self.training, retain_graph=True)
                return velocity, sum((pull(probe.expand_as(z))[0] * probe).sum(1) for probe in probes)

        solve = partial(odeint_adjoint, adjoint_params=list(self.parameters())) if self.training else odeint
        z, change = solve(derivative, (x, x.new_zeros(len(x))), x.new_tensor([0, 1]), rtol=1e-5, atol=1e-5)
        return torch.distributions.Normal(0, 1).log_prob(z[1]).sum(1) + change[1]


AFFINE_PEERS = {"zuko": Zuko, "nflows": NFlows}
