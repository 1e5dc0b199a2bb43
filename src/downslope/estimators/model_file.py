"""A fitted model as arrays and JSON. docs/formats.md describes the file."""

from contextlib import suppress
from typing import Any

import numpy as np

from downslope import schedules
from downslope.estimators.ensemble.member import Member
from downslope.estimators.inputs import Columns
from downslope.estimators.model import Model
from downslope.network import Network
from downslope.rules import RULES
from downslope.settings import Count, NonNegative, Settings, Whole, require
from downslope.storage import StrPath, read_archive, write_archive
from downslope.tables import Schema
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.task.targets import Classes, Target, Values

_FORMAT = ("model", 1)
_CURVES = ("loss", "validation_loss", "validation_score")
# The only classes that a file can name.
_KNOWN = {kind.__name__: kind for kind in (*RULES.values(), *(getattr(schedules, n) for n in schedules.__all__))}


def write_model(path: StrPath, model: Model, arguments: dict[str, Any]) -> None:
    """Write the model, and those of the estimator's arguments that are not the user's own code."""
    schema, saved = model.columns.schema, {}
    for name, value in arguments.items():
        with suppress(TypeError):
            saved[name] = _plain(value)
    saved.pop("n_jobs")  # it describes the machine that trained
    content = {
        "arguments": saved,
        "columns": model.columns.count,
        "schema": schema and schema.to_dict(),
        "encoder": model.encoder.to_dict(),
        "target": _target_to_dict(model.target),
        "members": [_member_to_dict(member) for member in model.members],
        "seed": model.seed,
        "scores": model.scores,
    }
    write_archive(path, *_FORMAT, content)


def read_model(path: StrPath) -> tuple[Model, dict[str, Any]]:
    """Return the model and the estimator's arguments, once every part is known to fit the others."""
    content = read_archive(path, *_FORMAT)
    try:
        require(Count, columns=content["columns"])
        require(Whole, seed=content["seed"])
        columns = Columns(content["columns"], content["schema"] and Schema.from_dict(content["schema"]))
        members = [_member_from_dict(member) for member in content["members"]]
        encoder, target = Encoder.from_dict(content["encoder"]), _target_from_dict(content["target"])
        model = Model(columns, encoder, target, content["seed"], members, dict(content["scores"]))
        _check_agreement(model)
        return model, {name: _revived(value) for name, value in content["arguments"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{path} is a damaged model file: {cause}. Train the model again.") from error


def _check_agreement(model: Model) -> None:
    schema, width = model.columns.schema, model.encoder.width
    if schema and len(schema.inputs) != model.columns.count:
        raise ValueError("its columns are miscounted")
    if not model.encoder.reads([column.kind for column in schema.columns] if schema else model.columns.count):
        raise ValueError("its encoder does not fit its columns")
    if not any(member.weight for member in model.members):
        raise ValueError("it has no networks")
    for member in model.members:
        scale, network = member.scale, member.network
        if scale is not None and (scale.shape != (width,) or not np.isfinite(scale).all()):
            raise ValueError("a network's scales do not fit its encoder")
        inputs = width if scale is None else np.count_nonzero(scale)
        if (network.sizes[0], network.sizes[-1], network.loss) != (inputs, model.target.outputs, model.target.loss):
            raise ValueError("a network does not fit its encoder or its target")


def _member_to_dict(member: Member) -> dict[str, Any]:
    curves = {name: np.array(getattr(member, name), np.float64) for name in _CURVES}
    return vars(member) | curves | {"network": member.network.state_dict(training=False)}


def _member_from_dict(content: dict[str, Any]) -> Member:
    fields = content | {name: content[name].tolist() for name in _CURVES}
    fields["network"] = Network.from_state_dict(content["network"])
    member = Member(**fields)
    require(NonNegative, weight=member.weight)
    require(Whole, fold=member.fold, epochs=member.epochs)
    return member


def _target_to_dict(target: Target) -> dict[str, Any]:
    if isinstance(target, Values):
        return vars(target)
    labels: Any = target.classes
    if labels.dtype == object:
        labels = labels.tolist()
        if odd := [label for label in labels if not isinstance(label, str | int | float)]:
            raise ValueError(f"A model file cannot hold the label {odd[0]!r}. Fit on text or numbers, or use pickle.")
    return {"classes": labels, "multilabel": target.multilabel}


def _target_from_dict(content: dict[str, Any]) -> Target:
    if "classes" not in content:
        mean, scale = content["mean"], content["scale"]
        if not (
            mean.ndim == 1 and mean.shape == scale.shape and np.isfinite([mean, scale]).all() and (scale > 0).all()
        ):
            raise ValueError("the target's scaling is impossible")
        return Values(mean, scale)
    labels = content["classes"]
    labels = np.array(labels, object) if isinstance(labels, list) else labels
    if labels.ndim != 1 or not 0 < len(labels) == len(set(labels)):
        raise ValueError("the classes are not a list of different labels")
    return Classes(labels, bool(content["multilabel"]))


def _plain(value: Any) -> Any:
    """Return an argument as JSON values, or raise a TypeError if it holds code."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Settings) and _KNOWN.get(type(value).__name__) is type(value):
        return {"class": type(value).__name__, "settings": {k: _plain(v) for k, v in value.settings().items()}}
    if isinstance(value, dict):
        return {"items": [_plain(item) for item in value.items()]}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(value)


def _revived(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_revived, value))
    if not isinstance(value, dict):
        return value
    if "items" in value:
        return dict(_revived(value["items"]))
    return _KNOWN[value["class"]](**{name: _revived(setting) for name, setting in value["settings"].items()})
