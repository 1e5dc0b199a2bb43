"""A fitted model as arrays and JSON. docs/formats.md describes the file."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from downslope import schedules
from downslope.estimators.columns import Columns
from downslope.estimators.ensemble.member import Member
from downslope.estimators.ensemble.trees import Trees
from downslope.estimators.model import Model, Review
from downslope.estimators.review.intervals import Spread
from downslope.network import Network
from downslope.network.trees.forest import Forest
from downslope.rules import RULES
from downslope.settings import Count, NonNegative, Whole, plain, require
from downslope.stepping.saving import describe
from downslope.storage import StrPath, read_archive, write_archive
from downslope.tables import Schema
from downslope.tables.encoding.encoder import Encoder
from downslope.tables.encoding.extents import Extents
from downslope.tables.encoding.numbers import Numbers, no_limits
from downslope.tables.task.targets import Classes, Target
from downslope.tables.task.trend import Trend, TrendLine
from downslope.tables.task.values import Amounts, Values

_FORMAT = ("model", 2)
_CURVES = ("loss", "validation_loss", "validation_score")
# The only classes that a file can name.
_SCHEDULES = [getattr(schedules, name) for name in schedules.__all__]
_KNOWN = {kind.__name__: kind for kind in (*RULES.values(), *_SCHEDULES)}


def write_model(path: StrPath, model: Model, arguments: dict[str, Any]) -> None:
    """Write the model, and those of the estimator's arguments that are not the user's own code."""
    schema, saved = model.columns.schema, _saved_arguments(arguments)
    content = {
        "arguments": saved,
        "columns": model.columns.count,
        "schema": schema and schema.to_dict(),
        "encoder": model.encoder.to_dict(),
        "target": _target_to_dict(model.target),
        "members": [_member_to_dict(member) for member in model.members],
        "trees": model.trees and _trees_to_dict(model.trees),
        "seed": model.seed,
        "extents": model.extents and vars(model.extents) | {"levels": list(model.extents.levels.items())},
        "target_name": model.target_name,
        "review": _review_to_dict(model.review),
    }
    write_archive(path, *_FORMAT, content)


def read_model(path: StrPath) -> tuple[Model, dict[str, Any]]:
    """Return the model and the estimator's arguments, once every part is known to fit the others."""
    content = read_archive(path, *_FORMAT)
    try:
        if "review" not in content:
            _upgrade(content)
        require(Count, columns=content["columns"])
        require(Whole, seed=content["seed"])
        columns = Columns(content["columns"], content["schema"] and Schema.from_dict(content["schema"]))
        members = [_member_from_dict(member) for member in content["members"]]
        encoder, target = Encoder.from_dict(content["encoder"]), _target_from_dict(content["target"])
        extents = content["extents"] and _extents_from_dict(content["extents"])
        review = _review_from_dict(content["review"])
        trees, name = content.get("trees") and _trees_from_dict(content["trees"]), content["target_name"]
        model = Model(columns, encoder, target, content["seed"], extents, name, members, review, trees)
        _check_agreement(model)
        return model, {name: _revived(value) for name, value in content["arguments"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{path} is a damaged model file: {cause}. Train the model again.") from error


def _upgrade(content: dict[str, Any]) -> None:
    """Give a file of format 1 what it lacks, such that it predicts as it did: with no trend, floor or limits."""
    content |= {"extents": None, "target_name": None, "review": _review_to_dict(Review(content["scores"]))}
    if "mean" in (target := content["target"]):
        target |= {"floor": np.full(len(target["mean"]), -np.inf), "trend": [], "loss": Values.loss}
    if numbers := content["encoder"]["dense"]:
        columns = len(numbers["center"])
        numbers |= {"limits": no_limits(columns), "varied": np.ones(columns, bool)}


def _check_agreement(model: Model) -> None:
    schema, width = model.columns.schema, model.encoder.width
    if schema and len(schema.inputs) != model.columns.count:
        raise ValueError("its columns are miscounted")
    kinds = [column.kind for column in schema.columns] if schema else []
    if not model.encoder.reads(kinds or model.columns.count):
        raise ValueError("its encoder does not fit its columns")
    kinds = kinds or ["number"] * model.columns.count
    if model.extents and len(model.extents.low) != len(kinds):
        raise ValueError("its record of the training rows does not fit its columns")
    for line in model.target.trend.lines:
        if kinds[line.column] == "category" or line.output >= model.target.outputs:
            raise ValueError("its trend does not fit its columns")
    if model.review.importances is not None and model.review.importances.shape != (model.columns.count,):
        raise ValueError("its importances do not fit its columns")
    if not (model.members and (model.trees or any(member.weight for member in model.members))):
        raise ValueError("it has no networks")
    if trees := model.trees:
        sizes = (*trees.network.sizes, len(trees.forest.start))
        if sizes != (width, trees.forest.inputs, model.target.outputs) or not model.encoder.dense:
            raise ValueError("its trees do not fit its encoder or its target")
    for member in model.members:
        scale, network = member.scale, member.network
        if scale is not None and (scale.shape != (width,) or not np.isfinite(scale).all()):
            raise ValueError("a network's scales do not fit its encoder")
        inputs = width if scale is None else np.count_nonzero(scale)
        if (network.sizes[0], network.sizes[-1], network.loss) != (inputs, model.target.outputs, model.target.loss):
            raise ValueError("a network does not fit its encoder or its target")


def _member_to_dict(member: Member) -> dict[str, Any]:
    return vars(member) | {"network": member.network.state_dict(training=False)}


def _member_from_dict(content: dict[str, Any]) -> Member:
    fields: dict[str, Any] = content | {name: list(map(float, content[name])) for name in _CURVES}
    fields["network"] = Network.from_state_dict(content["network"])
    member = Member(**fields)
    require(NonNegative, weight=member.weight)
    require(Whole, fold=member.fold, epochs=member.epochs)
    return member


def _extents_from_dict(content: dict[str, Any]) -> Extents:
    return Extents(content["low"], content["high"], content["gaps"], dict(content["levels"]))


def _trees_to_dict(trees: Trees) -> dict[str, Any]:
    return {"network": trees.network.state_dict(training=False), "forest": vars(trees.forest), "weight": trees.weight}


def _trees_from_dict(content: dict[str, Any]) -> Trees:
    require(NonNegative, weight=content["weight"])
    return Trees(Network.from_state_dict(content["network"]), Forest(**content["forest"]), content["weight"])


def _review_to_dict(review: Review) -> dict[str, Any]:
    if (spread := review.spread) is None:
        return vars(review)
    networks = [network.state_dict(training=False) for network in spread.networks]
    return vars(review) | {"spread": vars(spread) | {"predictions": asdict(spread.predictions), "networks": networks}}


def _review_from_dict(content: dict[str, Any]) -> Review:
    if spread := content["spread"]:
        networks = [Network.from_state_dict(state) for state in spread["networks"]]
        spread = Spread(Numbers(**spread["predictions"]), networks, spread["unit"], spread["ratios"])
    scores, constant_scores = dict(content["scores"]), dict(content["constant_scores"])
    return Review(scores, content["constant"], constant_scores, content["importances"], spread)


def _target_to_dict(target: Target) -> dict[str, Any]:
    if isinstance(target, Values):
        return vars(target) | {"trend": [vars(line) for line in target.trend.lines], "loss": target.loss}
    labels: Any = target.classes
    if labels.dtype == object:
        labels = labels.tolist()
        if odd := [label for label in labels if not isinstance(label, str | int | float)]:
            raise ValueError(f"A model file cannot hold the label {odd[0]!r}. Fit on text or numbers, or use pickle.")
    return {"classes": labels, "multilabel": target.multilabel}


def _target_from_dict(content: dict[str, Any]) -> Target:
    if "classes" not in content:
        mean, scale, floor = content["mean"], content["scale"], content["floor"]
        shaped = mean.ndim == 1 and mean.shape == scale.shape == floor.shape
        if not (shaped and np.isfinite([mean, scale]).all() and (scale > 0).all() and (floor <= 0).all()):
            raise ValueError("the target's scaling is impossible")
        kind = {Values.loss: Values, Amounts.loss: Amounts}[content["loss"]]
        return kind(mean, scale, floor, Trend(tuple(TrendLine(**line) for line in content["trend"])))
    labels = content["classes"]
    labels = np.array(labels, object) if isinstance(labels, list) else labels
    if labels.ndim != 1 or not 0 < len(labels) == len(set(labels)):
        raise ValueError("the classes are not a list of different labels")
    return Classes(labels, bool(content["multilabel"]))


def _saved_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return as JSON values the arguments that come back equal, which leaves out the user's own code."""
    saved = {}
    for name, given in arguments.items():
        value = _plain(given)
        described = {"items": describe(tuple(value.items()))} if isinstance(value, dict) else describe(value)
        with suppress(KeyError, TypeError, ValueError):
            if name != "n_jobs" and _revived(described) == value:  # n_jobs describes the machine that trained
                saved[name] = described
    return saved


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    return plain(value)


def _revived(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_revived, value))
    if not isinstance(value, dict):
        return value
    if "items" in value:
        return dict(_revived(value["items"]))
    settings = value.get("settings", value)  # format 1 nests them
    return _KNOWN[value["class"]](**{name: _revived(item) for name, item in settings.items() if name != "class"})
