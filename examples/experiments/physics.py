"""A physics-informed network for a damped spring: u'' + 2 u' + 65 u = 0, from u = 1 and u' = -1.

downslope compare examples/experiments/physics.py:experiment --steps 1000
"""

import torch
from torch import nn

GRID = torch.linspace(0, 1, 200)[:, None]
EXACT = torch.exp(-GRID) * torch.cos(8 * GRID)


def derivative(u, t):
    return torch.autograd.grad(u.sum(), t, create_graph=True)[0]


def experiment(trial):
    model = nn.Sequential(
        *(nn.Linear(1, 32), nn.Tanh()),
        *(nn.Linear(32, 32), nn.Tanh()),
        *(nn.Linear(32, 32), nn.Tanh()),
        nn.Linear(32, 1),
    )

    def position(t):  # meets the starting conditions, whatever the weights
        return 1 - t + 10 * t**2 * model(2 * t - 1)

    optimizer = trial.optimizer(model)
    for _ in range(trial.steps):
        t = torch.rand(64, 1, requires_grad=True)
        u = position(t)
        speed = derivative(u, t)
        loss = ((derivative(speed, t) + 2 * speed) / 65 + u).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        trial.report(loss)
    return (position(GRID) - EXACT).square().mean().sqrt()
