"""What a prediction costs, row by row."""

import numpy as np

# A class that a model has never seen costs it this much, rather than everything.
_LEAST_PROBABILITY = 1e-7


def surprise(probability: np.ndarray) -> np.ndarray:
    """Return the log loss of having given the truth this probability."""
    return -np.log(probability.clip(_LEAST_PROBABILITY, 1))


def row_losses(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each row's squared error, or its log loss if there is a probability for each class."""
    if predicted.ndim == 1:
        return (predicted - y) ** 2
    return surprise(predicted[np.arange(len(y)), y])


def table_loss(y: np.ndarray, predicted: np.ndarray) -> float:
    """Return the RMSE, or the log loss if there is a probability for each class."""
    mean = row_losses(y, predicted).mean()
    return float(np.sqrt(mean) if predicted.ndim == 1 else mean)
