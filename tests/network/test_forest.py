import numpy as np
import pytest
from scipy.special import expit, softmax

from downslope.network.trees.forest import Boosting, Forest, Grower

LINKS = {"squared_error": lambda z: z, "poisson": np.exp, "binary_cross_entropy": expit}


def leaves_by_hand(X, features, cuts):
    return (X[:, features] > cuts) @ 2 ** np.arange(len(features))[::-1]


def explained(groups, residuals, weight, prior):
    return (np.bincount(groups, residuals) ** 2 / (np.bincount(groups, weight) + prior)).sum()


def test_each_level_takes_the_best_cut_and_each_leaf_a_newton_step():
    rng = np.random.default_rng(0)
    X, weight = rng.integers(4, size=(203, 5)).astype(np.float32), rng.uniform(0.5, 1.5, 203)
    y, weight = rng.normal(size=(203, 1)) + X[:, :1] * X[:, 1:2], weight / weight.mean()
    boosting = Boosting("squared_error", rate=0.5, prior=2.0, tried=5, odds=np.ones(5), seed=0)
    forest, left = Grower(X, y, weight, np.zeros(1), boosting).grow(3), y[:, 0]
    for features, cuts, values in zip(forest.features, forest.cuts, forest.values, strict=True):
        for level in range(len(cuts)):
            nodes = 2 * leaves_by_hand(X, features[:level], cuts[:level]).astype(int)
            gains = {
                (j, cut): explained(nodes + (X[:, j] > cut), weight * left, weight, 2)
                for j in range(5)
                for cut in (0.5, 1.5, 2.5)
            }
            assert gains[features[level], cuts[level]] == pytest.approx(max(gains.values()), rel=1e-4)
        leaves = leaves_by_hand(X, features, cuts)
        steps = 0.5 * np.bincount(leaves, weight * left, 64) / (np.bincount(leaves, weight, 64) + 2)
        np.testing.assert_allclose(values[0], steps, atol=1e-5)
        left = left - steps[leaves]
    np.testing.assert_allclose(forest.logits(X)[:, 0], y[:, 0] - left, atol=1e-5)


@pytest.mark.parametrize("loss", [*LINKS, "cross_entropy"])
def test_boosting_reaches_each_cells_mean(loss):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(900, 2)).astype(np.float32)
    cells, y = (X @ [3, 1]).astype(int), np.eye(3)[rng.integers(3, size=900) * (rng.random(900) < 0.5 + X[:, 0] / 4)]
    start, boosting = np.full(3, -1.0), Boosting(loss, rate=0.3, prior=1.0, tried=2, odds=np.ones(2), seed=0)
    grower = Grower(X, y, np.ones(900), start, boosting)
    forest = Forest.joined(start, [grower.grow(20), grower.grow(20)])
    predictions = LINKS.get(loss, lambda z: softmax(z, axis=1))(forest.logits(X))
    np.testing.assert_allclose(predictions, [y[cells == cell].mean(axis=0) for cell in cells], atol=1e-3)


def test_trees_that_would_read_outside_their_features_are_refused():
    blank = vars(Forest.blank(inputs=3, outputs=1, count=2))
    with pytest.raises(ValueError, match="do not hold together"):
        Forest(**blank | {"features": blank["features"] + 3})


def test_targets_that_are_fewer_than_the_rows_are_refused():
    boosting = Boosting("squared_error", rate=0.5, prior=2.0, tried=1, odds=np.ones(2), seed=0)
    with pytest.raises(ValueError, match="a target and a weight for each"):
        Grower(np.ones((99, 2)), np.ones((9, 1)), np.ones(99), np.zeros(1), boosting)
