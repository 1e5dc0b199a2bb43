"""The estimators' arguments: what each may be, and the recipes that they add up to."""

from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, Options, StrOptions

from downslope.estimators.ensemble.recipes import ADAMW, Recipe, folds_for, fraction_for, recipes_for
from downslope.network.activations import ACTIVATIONS
from downslope.rules import Rule, named
from downslope.rules.scheduling import SCHEDULES

_AUTO = StrOptions({"auto"})
_COUNT = Interval(Integral, 1, None, closed="left")
_NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_LBFGS_ITERATIONS = 200
_STREAMING_RULE = ADAMW.replace(lr=3e-3, weight_decay=0.1)


@dataclass(eq=False, repr=False)
class Parameters(BaseEstimator):
    """Holds the arguments. Whatever is left at "auto" comes from the table's size."""

    hidden_layer_sizes: Any = "auto"
    activation: str = "relu"
    _: KW_ONLY
    solver: str | Rule = "auto"
    alpha: float = 0.0
    batch_size: int | str = "auto"
    learning_rate: Any = "cosine"
    learning_rate_init: float | str = "auto"
    max_iter: int | str = "auto"
    shuffle: bool = True
    random_state: Any = None
    tol: float = 0.0
    verbose: bool | int = False
    warm_start: bool = False
    early_stopping: bool = True
    validation_fraction: float | str = "auto"
    n_iter_no_change: float | str = "auto"
    scoring: Any = "loss"
    dropout: float | str = "auto"
    n_networks: int | str = "auto"
    preprocessing: Any = "bins"
    n_jobs: int | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "hidden_layer_sizes": [_AUTO, "array-like", _COUNT],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "solver": [str, Rule],
        "alpha": [_NON_NEGATIVE],
        "batch_size": [_AUTO, _COUNT],
        "learning_rate": [StrOptions({*SCHEDULES, "adaptive"}), callable],
        "learning_rate_init": [_AUTO, Interval(Real, 0, None, closed="neither")],
        "max_iter": [_AUTO, _COUNT],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
        "tol": [_NON_NEGATIVE],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [_AUTO, Interval(Real, 0, 1, closed="left")],
        "n_iter_no_change": [_AUTO, _COUNT, Options(Real, {np.inf})],
        "scoring": [str, callable],
        "dropout": [_AUTO, Interval(Real, 0, 1, closed="left")],
        "n_networks": [_AUTO, _COUNT],
        "preprocessing": [StrOptions({"bins", "scale", "none"})],
        "n_jobs": [Interval(Integral, None, -1, closed="right"), _COUNT, None],
    }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments, and if `deep`, a rule's settings as `solver__lr` and so on."""
        params = super().get_params(deep)
        if deep and isinstance(self.solver, Rule):
            params |= {f"solver__{name}": value for name, value in self.solver.settings().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set arguments. `solver__lr` and its kin replace the rule, which may have been given by name."""
        nested = [key for key in params if key.startswith("solver__")]
        settings = {key.removeprefix("solver__"): params.pop(key) for key in nested}
        super().set_params(**params)
        if settings:
            if self.solver == "lbfgs":
                raise ValueError(f'solver="lbfgs" has no settings, so {nested[0]} cannot be set. Use tol or max_iter.')
            self.solver = (self._rule() or ADAMW).replace(**settings)
        return self

    def _rule(self) -> Rule | None:
        if isinstance(self.solver, Rule):
            return self.solver
        return None if self.solver in ("auto", "lbfgs") else named(self.solver)

    def _hidden(self) -> tuple[int, ...] | None:
        if isinstance(self.hidden_layer_sizes, str):
            return None
        widths = tuple(np.ravel(self.hidden_layer_sizes).tolist())
        if not all(isinstance(width, int) and width > 0 for width in widths):
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole, got {self.hidden_layer_sizes!r}.")
        return widths

    def _folds(self, rows: int, inputs: int) -> int:
        return folds_for(rows, inputs) if self.n_networks == "auto" else int(self.n_networks)

    def _fraction(self, y: np.ndarray) -> float:
        return fraction_for(y) if self.validation_fraction == "auto" else float(self.validation_fraction)

    def _recipes(self, rows: int, inputs: int, outputs: int, stops: bool) -> dict[str, Recipe]:
        """Return the recipes by name, the main one first. Without early stopping, a blend cannot be judged."""
        recipes = recipes_for(rows, inputs, outputs, self._rule(), self._hidden())
        if self.n_networks != "auto" or self.solver == "lbfgs" or not stops:
            recipes = {"main": recipes["main"]}
        if self.max_iter != "auto":
            recipes = {name: replace(r, epochs=min(r.epochs, int(self.max_iter))) for name, r in recipes.items()}
            recipes["main"] = replace(recipes["main"], epochs=int(self.max_iter))
        elif self.solver == "lbfgs":
            recipes["main"] = replace(recipes["main"], epochs=_LBFGS_ITERATIONS)
        return {name: self._pinned(recipe, stops) for name, recipe in recipes.items()}

    def _streaming_recipe(self, inputs: int, outputs: int) -> Recipe:
        """Return one epoch at a steady rate, sized for a stream that is longer than any one batch."""
        main = recipes_for(10_000, inputs, outputs, self._rule() or _STREAMING_RULE, self._hidden())["main"]
        recipe = self._pinned(replace(main, epochs=1, batch_size=64), stops=False)
        return recipe if callable(recipe.schedule) else replace(recipe, schedule="constant")

    def _pinned(self, recipe: Recipe, stops: bool) -> Recipe:
        """Return the recipe with the other arguments in place of its own."""
        rule: Any = "lbfgs" if self.solver == "lbfgs" else recipe.rule
        if self.learning_rate_init != "auto" and rule != "lbfgs":
            rule = rule.replace(lr=self.learning_rate_init)
        patience: Any = self.n_iter_no_change
        if patience == "auto":
            patience = min(max(recipe.epochs // 3, 10), 40) if stops else np.inf
        given: dict[str, Any] = {"batch_size": self.batch_size, "dropout": self.dropout}
        return replace(
            recipe,
            rule=rule,
            activation=self.activation,
            schedule=self.learning_rate,
            alpha=self.alpha,
            shuffle=self.shuffle,
            patience=None if patience == np.inf else patience,
            tol=self.tol,
            stops=stops,
            **{name: value for name, value in given.items() if value != "auto"},
        )
