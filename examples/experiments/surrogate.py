"""A cheap stand-in for a smooth simulator: the reach of a planar arm with three joints.

downslope compare examples/experiments/surrogate.py:experiment --steps 2000
"""

import torch
from torch import nn
from torch.nn.functional import mse_loss


def simulate(count, generator=None):
    arms = 2 * torch.rand(count, 6, generator=generator) - 1
    lengths, angles = 1 + arms[:, :3] / 2, (1.5 * arms[:, 3:]).cumsum(1)
    return arms, torch.stack([(lengths * angles.cos()).sum(1), (lengths * angles.sin()).sum(1)], 1)


X, Y = simulate(10_000, torch.Generator().manual_seed(0))


def experiment(trial):
    model = nn.Sequential(nn.Linear(6, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2))
    optimizer = trial.optimizer(model)
    for _ in range(trial.steps):
        batch = torch.randint(8000, (128,))
        loss = mse_loss(model(X[batch]), Y[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        trial.report(loss)
    return mse_loss(model(X[8000:]), Y[8000:])
