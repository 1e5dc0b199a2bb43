"""A small convolutional network that reads scikit-learn's digits through noise.

downslope compare examples/experiments/convolutional.py:experiment --steps 500
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

DIGITS = load_digits()
IMAGES = torch.tensor(DIGITS.images / 16, dtype=torch.float32)[:, None]
LABELS = torch.tensor(DIGITS.target)


def noisy(rows, generator=None):
    return IMAGES[rows] + 0.3 * torch.randn(len(rows), 1, 8, 8, generator=generator), LABELS[rows]


VALIDATION = noisy(torch.arange(1400, len(LABELS)).repeat(4), torch.Generator().manual_seed(0))


def experiment(trial):
    model = nn.Sequential(
        *(nn.Conv2d(1, 12, 3), nn.ReLU()),
        *(nn.Conv2d(12, 24, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(24 * 9, 10)),
    )
    optimizer = trial.optimizer(model)
    for _ in range(trial.steps):
        images, labels = noisy(torch.randint(1400, (32,)))
        loss = cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        trial.report(loss)
    images, labels = VALIDATION
    return cross_entropy(model(images), labels)
