"""A two-layer transformer that predicts the next character of the manual that comes with Python.

downslope compare examples/experiments/transformer.py:experiment --steps 500
"""

from pydoc_data.topics import topics

import torch
from torch import nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

CONTEXT, WIDTH, HEADS, CHARACTERS = 24, 32, 2, 96
WORDS = " ".join(topics.values()).split()
TEXT = torch.tensor(list(" ".join(WORDS).encode("ascii", "ignore"))) - ord(" ")
PASSAGES = TEXT.unfold(0, CONTEXT + 1, CONTEXT + 1)
HELD_OUT = torch.arange(len(PASSAGES)) % 40 == 0
TRAIN, VALIDATION = PASSAGES[~HELD_OUT], PASSAGES[HELD_OUT]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.think = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x):
        queries, keys, values = self.attend(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.think(x)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.characters = nn.Embedding(CHARACTERS, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, CHARACTERS)

    def forward(self, passages):
        logits = self.head(self.blocks(self.characters(passages[:, :-1]) + self.positions.weight))
        return cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())


def experiment(trial):
    model = Transformer()
    optimizer = trial.optimizer(model)
    for _ in range(trial.steps):
        loss = model(TRAIN[torch.randint(len(TRAIN), (12,))])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        trial.report(loss)
    with torch.no_grad():
        return model(VALIDATION)
