"""What a rule is."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from downslope.settings import Rate, Settings, require

# Rules run on stand-ins that record the arithmetic (see tracing.py), and on real NumPy arrays too.
Array = Any
Scalar = Any
State = Any


class Rule(Settings):
    """An optimizer as an immutable value: its settings, the state it keeps, and one update.

    Subclass it, list the settings as annotated fields, name the state in `slots`, and write `update` in NumPy:

        class SignMomentum(Rule):
            lr: float = 1e-3
            beta: float = 0.9
            slots = ("m",)

            def update(self, w, g, state, lr, t):
                state.m = self.beta * state.m + (1 - self.beta) * g
                return w - lr * np.sign(state.m)

    Class attributes:
        slots: names of the state arrays. Each starts at zero, and takes the shape of what is assigned to it.
        scalars: names of single numbers kept between updates.
        scheduled: False if the rule does best at a constant rate.
        decoupled: True if its `weight_decay` shrinks the weights directly, rather than through the gradient.
        oriented: False if it need not tell inputs from outputs. It then sees torch's tensors as they are stored.
        typical_lr: a rate that suits networks, where a search starts. Without it, `lr` is used.
    """

    lr: Rate = 1e-3

    if TYPE_CHECKING:  # subclasses may set these as plain attributes or as properties

        @property
        def slots(self) -> tuple[str, ...]: ...
        @property
        def scalars(self) -> tuple[str, ...]: ...
        @property
        def given(self) -> tuple[str, ...]: ...  # slots shaped like the weights, which the optimizer fills in
        @property
        def decoupled(self) -> bool: ...

    else:
        slots = scalars = given = ()
        decoupled = False

    scheduled: ClassVar[bool] = True
    oriented: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        # A new default written without an annotation would be silently overridden by the inherited field.
        if bare := [n for n in cls.__dataclass_fields__ if _is_bare_setting(cls, n)]:
            raise TypeError(f"{cls.__name__}.{bare[0]} needs an annotation, as in `lr: float = 0.01`.")
        if isinstance(cls.slots, str) or isinstance(cls.scalars, str):
            raise TypeError(f'{cls.__name__}: slots and scalars must be tuples of names, such as ("m",).')
        super().__init_subclass__()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(Rate, lr=self.lr)

    @property
    def name(self) -> str:
        """The class name in lower case."""
        return type(self).__name__.lower()

    @property
    def typical_lr(self) -> float:
        return Rule.lr if callable(self.lr) else self.lr  # type: ignore[return-value]

    def update(self, w: Array, g: Array, state: State, lr: Scalar, t: Scalar) -> Array:
        """Return the weights `w` after update number `t` (from 1) with gradient `g`, and assign to `state`."""
        raise NotImplementedError(f"{type(self).__name__} must define update(self, w, g, state, lr, t).")

    def evaluation_weights(self, w: Array, state: State) -> Array:
        """Return the weights to predict with, where they differ from those that gradients are taken at."""
        return w

    def confined(self, w: Array, state: State, inside: Callable[[Array], Array]) -> Array:
        """Return new weights moved within bounds by `inside`. A rule whose state holds a point moves that too."""
        return inside(w)

    def for_shape(self, shape: tuple[int, ...]) -> "Rule":
        """Return the rule that updates an array of this shape."""
        return self

    def for_hidden_layers(self) -> "Rule":
        """Return the rule for the hidden layers of a model, whose arrays of more than two axes are kernels."""
        return self

    def auxiliary(self) -> "Rule":
        """Return the rule for embeddings, the head and vectors, which a rule for matrices hands to another."""
        return self


def _is_bare_setting(cls: Any, name: str) -> bool:
    inherited = cls.__dataclass_fields__[name]
    return name in vars(cls) and name not in cls.__annotations__ and "ClassVar" not in str(inherited.type)


def has_evaluation_weights(rule: Rule) -> bool:
    """Whether a rule predicts with other weights than those that it steps."""
    return type(rule).evaluation_weights is not Rule.evaluation_weights


def decayed(rule: Any, w: Array, g: Array, lr: Scalar) -> tuple[Array, Array]:
    """Apply a rule's `weight_decay` λ: `w ← (1 - lr λ) w` if it is decoupled, or else `g ← g + λ w`."""
    if not rule.weight_decay:
        return w, g
    if rule.decoupled:
        return (1 - lr * rule.weight_decay) * w, g
    return w, g + rule.weight_decay * w
