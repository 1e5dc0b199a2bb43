"""Random chains of whole-array operations and state, which find faults in the order and memory of stages."""

import random

import numpy as np
import pytest

import downslope as ds


def fitted(x, like):
    """Something of x that can be broadcast to another array."""
    if x.ndim <= like.ndim and all(a in (1, b) for a, b in zip(x.shape[::-1], like.shape[::-1], strict=False)):
        return x
    return x.reshape(like.shape) if x.size == like.size else x.mean()


def derived(dice, x, other, test):
    shapes = [(-1,), (-1, 1), *(shape for n in (2, 3) if x.size % n == 0 for shape in ((n, -1), (-1, n)))]
    matrix = x.reshape(len(x), -1)
    choices = [
        lambda: np.tanh(x * other + ds.total(x) / 50),
        lambda: x / (1 + abs(other)),
        lambda: dice.choice([np.mean, np.max])(x, axis=dice.randrange(x.ndim), keepdims=True),
        lambda: x.transpose(dice.sample(range(x.ndim), x.ndim)),
        lambda: x.reshape(dice.choice(shapes)),
        lambda: np.tanh(matrix @ matrix.T if len(x) < 20 else matrix.T @ matrix),
        lambda: np.where(test, x, other),
        lambda: np.where(test, other, x),
    ]
    return dice.choice(choices)()


class Tangled(ds.Rule):
    seed: int = 0
    slots = ("a", "b", "c")
    scalars = ("level",)

    def update(self, w, g, state, lr, t):
        dice, arrays, olds = random.Random(self.seed), [w, g], {}
        tests = [t % 2 == 0, t > 2, state.level > 0.1]
        for name in self.slots:
            for _ in range(4):
                x = dice.choice(arrays[-3:])
                arrays.append(derived(dice, x, fitted(dice.choice(arrays), x), dice.choice(tests)))
            olds[name] = np.where(t == 1, np.ones(dice.choice(arrays).shape), getattr(state, name))
            arrays.append(olds[name])
        for name, old in olds.items():
            new = np.broadcast_to(fitted(dice.choice(arrays), old), old.shape)
            setattr(state, name, np.where(t % 2 == 1, new, getattr(state, name)) if dice.random() < 0.5 else new)
        state.level = dice.choice(arrays).mean()
        return w / 2 + sum(fitted(x, w) for x in dice.sample(arrays, 4))


@pytest.mark.parametrize("seed", range(9))
def test_a_random_formula_follows_numpy(seed, follow, follow_numpy, problem):
    inputs = problem([(6, 6), (4, 9), (2, 3, 4)][seed % 3])
    np.testing.assert_allclose(
        follow(Tangled(seed=seed), *inputs), follow_numpy(Tangled(seed=seed), *inputs), atol=1e-10
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_the_axes_in_memory_changes_nothing(seed, follow_first_axis_innermost, follow_numpy, problem):
    rule, inputs = Tangled(seed=seed), problem([(2, 3, 4), (4, 9), (3, 3, 3), (2, 1, 3, 4)][seed])
    np.testing.assert_allclose(follow_first_axis_innermost(rule, *inputs), follow_numpy(rule, *inputs), atol=1e-10)
