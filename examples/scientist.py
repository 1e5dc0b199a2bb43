"""A scientist with their own gradient: fit a decay curve, first in one call and then in a loop of their own."""

import numpy as np

import downslope as ds

time = np.linspace(0, 5, 200)
signal = 3 * np.exp(-0.7 * time) + np.random.default_rng(0).normal(0, 0.02, time.size)


def gradient(p):
    decay = np.exp(-p["rate"] * time)
    error = 2 * (p["amplitude"] * decay - signal)
    return {"amplitude": np.mean(error * decay), "rate": np.mean(error * -time * p["amplitude"] * decay)}


result = ds.minimize(gradient, {"amplitude": 1.0, "rate": 0.1}, bounds=(0, None))
print(result.message, result.x)

params = {"amplitude": np.array(1.0), "rate": np.array(0.1)}
optimizer = ds.Optimizer(params, ds.Adam(lr=ds.schedules.cosine(0.1, 500)), clip_norm=1.0)
for _ in range(500):
    optimizer.step(gradient(params))
optimizer.save("optimizer.npz")
print(params)
