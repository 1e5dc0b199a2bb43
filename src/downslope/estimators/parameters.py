"""The estimators' arguments: what each may be, and the recipes that they add up to."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cache
from typing import Annotated, Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator

from downslope.estimators.ensemble.recipes import ADAMW, Recipe, folds_for, fraction_for, recipes_for
from downslope.kernels.runtime.threads import allowance
from downslope.network.passes.activations import ACTIVATIONS
from downslope.rules import Rule, named
from downslope.rules.scheduling import SCHEDULES
from downslope.settings import Check, Count, Fraction, NonNegative, Positive, require

_LBFGS_ITERATIONS = 200
_STREAMING_RULE = ADAMW.replace(lr=3e-3, weight_decay=0.1)

_named = cache(named)  # for each batch of a stream


def one_of(*words: str) -> Check:
    """Return the check that an argument is one of these words."""
    return Check(" or ".join(map(repr, words)), lambda x: isinstance(x, str) and x in words)


def instance(expected: str, kind: Any) -> Check:
    """Return the check that an argument is of some type."""
    return Check(expected, lambda x: isinstance(x, kind))


def either(*options: Any) -> Check:
    """Return the check that passes what any of these checks, or of these kinds of setting, does."""
    checks = [option if isinstance(option, Check) else option.__metadata__[0] for option in options]
    return Check(", or ".join(check.expected for check in checks), lambda x: any(check.holds(x) for check in checks))


def _are_widths(value: Any) -> bool:
    return all(isinstance(width, int) and width > 0 for width in np.ravel(value).tolist())


SWITCH = instance("True or False", bool | np.bool_)
_AUTO = one_of("auto")
_FUNCTION = instance("a function", Callable)
_NEVER = Check("np.inf", lambda x: isinstance(x, float) and x == np.inf)
_THREADS = Check(
    "None, or a whole number other than 0", lambda x: x is None or (isinstance(x, int | np.integer) and x != 0)
)
_SEED = instance("None, a whole number or a RandomState", int | np.integer | np.random.RandomState | None)


@dataclass(eq=False, repr=False)
class Parameters(BaseEstimator):
    """Holds the arguments, which are checked when they are used. Whatever is left at "auto" comes from the table."""

    hidden_layer_sizes: Annotated[Any, either(Check("> 0 and whole", _are_widths), _AUTO)] = "auto"
    activation: Annotated[str, one_of(*ACTIVATIONS)] = "relu"
    _: KW_ONLY
    solver: Annotated[str | Rule, instance("a rule or a name", str | Rule)] = "auto"
    alpha: NonNegative = 0.0
    batch_size: Annotated[int | str, either(_AUTO, Count)] = "auto"
    learning_rate: Annotated[Any, either(one_of(*SCHEDULES, "adaptive"), _FUNCTION)] = "cosine"
    learning_rate_init: Annotated[float | str, either(_AUTO, Positive)] = "auto"
    max_iter: Annotated[int | str, either(_AUTO, Count)] = "auto"
    shuffle: Annotated[bool, SWITCH] = True
    random_state: Annotated[Any, _SEED] = None
    tol: NonNegative = 0.0
    verbose: Annotated[bool | int, instance("True, False or a whole number", int | np.integer | np.bool_)] = False
    warm_start: Annotated[bool, SWITCH] = False
    early_stopping: Annotated[bool, SWITCH] = True
    validation_fraction: Annotated[float | str, either(_AUTO, Fraction)] = "auto"
    n_iter_no_change: Annotated[float | str, either(_AUTO, Count, _NEVER)] = "auto"
    scoring: Annotated[Any, either(instance("a scorer's name", str), _FUNCTION)] = "loss"
    dropout: Annotated[float | str, either(_AUTO, Fraction)] = "auto"
    n_networks: Annotated[int | str, either(_AUTO, Count)] = "auto"
    trees: Annotated[bool, SWITCH] = True
    preprocessing: Annotated[Any, one_of("bins", "scale", "none")] = "bins"
    n_jobs: Annotated[int | None, _THREADS] = None

    def _check_arguments(self) -> None:
        for field in fields(self):
            require(field.type, **{field.name: getattr(self, field.name)})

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

    def _workers(self) -> int:
        return allowance() if self.n_jobs is None else effective_n_jobs(self.n_jobs)

    def _rule(self) -> Rule | None:
        if isinstance(self.solver, Rule):
            return self.solver
        return None if self.solver in ("auto", "lbfgs") else _named(self.solver)

    def _hidden(self) -> tuple[int, ...] | None:
        if isinstance(self.hidden_layer_sizes, str):
            return None
        return tuple(np.ravel(self.hidden_layer_sizes).tolist())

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
        adapts = self.n_networks == "auto"
        return {name: replace(self._pinned(recipe, stops), adapts=adapts) for name, recipe in recipes.items()}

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
