"""A deep autoencoder that squeezes scikit-learn's small digits through eight numbers.

downslope compare examples/experiments/autoencoder.py:experiment --steps 1000
"""

from itertools import pairwise

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import mse_loss

PIXELS = torch.tensor(load_digits().data / 16, dtype=torch.float32)
TRAIN, VALIDATION = PIXELS[:1500], PIXELS[1500:]


def experiment(trial):
    layers = []
    for inputs, outputs in pairwise([64, 64, 32, 8, 32, 64, 64]):
        layers += [nn.Linear(inputs, outputs), nn.Tanh()]
    model = nn.Sequential(*layers[:-1])
    optimizer = trial.optimizer(model)
    for _ in range(trial.steps):
        batch = TRAIN[torch.randint(len(TRAIN), (64,))]
        loss = mse_loss(model(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        trial.report(loss)
    return mse_loss(model(VALIDATION), VALIDATION)
