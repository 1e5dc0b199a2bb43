"""A researcher with a new rule: is it better than AdamW, once both are tuned?"""

import numpy as np

import downslope as ds


class CautiousAdamW(ds.Rule):
    """AdamW that only moves the weights whose momentum agrees with their gradient."""

    lr: float = 3e-3
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.01

    slots = ("m", "v")
    decoupled = True

    def update(self, w, g, state, lr, t):
        beta1, beta2 = self.betas
        state.m = beta1 * state.m + (1 - beta1) * g
        state.v = beta2 * state.v + (1 - beta2) * g**2
        step = state.m / (1 - beta1**t) / (np.sqrt(state.v / (1 - beta2**t)) + 1e-8)
        return (1 - lr * self.weight_decay) * w - lr * np.where(state.m * g > 0, step, 0)


cancer = ds.read_table("cancer")
rules = {"cautious": CautiousAdamW(), "adamw": ds.AdamW()}
study = ds.compare(cancer.drop(columns="target"), cancer["target"], rules)
print(study.table[["loss", "ratio_low", "ratio_high", "lr", "weight_decay"]])
print(study.verdict)
