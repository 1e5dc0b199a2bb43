"""What can be read off a fitted estimator, under scikit-learn's names."""

from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.validation import check_is_fitted

from downslope.estimators.ensemble.member import Member
from downslope.estimators.model import Model
from downslope.tables import Schema

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fitted:
    """The fitted attributes. Curves and layers are those of the first network, and `members_` has them all."""

    model_: Model

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):  # scikit-learn's own check takes a tenth of the time to predict one row
            check_is_fitted(self)
        return self.model_

    @property
    def members_(self) -> list[Member]:
        """Each network, with its recipe, fold, weight in the blend and curves."""
        return self._model.members

    @property
    def schema_(self) -> Schema | None:
        """How a frame's columns are read, and which were left out. None if the model was fitted on an array."""
        return self._model.columns.schema

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in fitting."""
        return self._model.columns.count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if they were all strings."""
        if self.schema_ is None or not all(isinstance(name, str) for name in self.schema_.inputs):
            raise AttributeError("feature_names_in_ is only there after fitting on a frame with named columns.")
        return np.array(self.schema_.inputs, object)

    @property
    def n_outputs_(self) -> int:
        """The width of the last layer."""
        return self._model.target.outputs

    @property
    def loss_function_(self) -> str:
        """The name of the loss that the networks were trained with."""
        return self._model.target.loss

    @property
    def n_layers_(self) -> int:
        """The number of layers, counting inputs and outputs."""
        return len(self.members_[0].network.sizes)

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights. The first layer reads encoded inputs."""
        return list(self.members_[0].network.weights)

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases."""
        return list(self.members_[0].network.biases)

    @property
    def n_iter_(self) -> int:
        """The epochs that the last call made."""
        return self.members_[0].epochs

    @property
    def loss_curve_(self) -> list[float]:
        """The training loss of each epoch: log loss, or the squared error or Poisson deviance of the scaled target."""
        return list(self.members_[0].loss)

    @property
    def loss_(self) -> float:
        """The last epoch's training loss."""
        return self.loss_curve_[-1] if self.loss_curve_ else np.nan

    @property
    def best_loss_(self) -> float:
        """The least training loss."""
        return min(self.loss_curve_, default=np.nan)

    @property
    def validation_loss_curve_(self) -> list[float] | None:
        """The validation loss after each epoch, or None if nothing was validated."""
        return list(self.members_[0].validation_loss) or None

    @property
    def validation_scores_(self) -> list[float] | None:
        """The `scoring` after each epoch, higher being better: by default, minus the validation loss."""
        return list(self.members_[0].validation_score) or None

    @property
    def best_validation_score_(self) -> float | None:
        """The highest of those scores."""
        return max(self.members_[0].validation_score, default=None)

    @property
    def held_out_scores_(self) -> dict[str, float]:
        """The blend's "accuracy" and "log_loss", or its "rmse", on the rows that it validated on, if any.

        Those rows also chose the epochs and the blend, so this is a guide and not a test score.
        """
        return dict(self._model.review.scores)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share, in the order given, of the rise in held-out loss when its values are shuffled.

        The shares add up to 1, unless no column helps. A column that was left out has none.
        """
        if (importances := self._model.review.importances) is None:
            raise AttributeError(self._model.lacks("feature_importances_"))
        return importances.copy()

    def plot_curves(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the training and validation loss by epoch, for each fold's main network, and return the axes."""
        members = [member for member in self.members_ if member.recipe == self.members_[0].recipe]
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        for member in members:
            curves = ("training", "C0", member.loss), ("validation", "C1", member.validation_loss)
            for label, color, curve in curves:
                if curve:
                    style = {"label": label} if member is members[0] else {"alpha": 0.3, "linewidth": 1}
                    ax.plot(range(1, len(curve) + 1), curve, color=color, **style)
        if members[0].validation_score:
            best = 1 + int(np.argmax(members[0].validation_score))
            ax.axvline(best, color="gray", linestyle=":", label="best epoch")
        ax.set(xlabel="epoch", ylabel=self._model.target.loss.replace("_", " "), yscale="log")
        ax.legend()
        return ax
