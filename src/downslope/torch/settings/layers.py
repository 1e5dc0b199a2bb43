"""Tells a model's hidden layers from its embeddings and its head, which rules for matrices leave to another."""

import re
from typing import Any

from torch import Tensor, nn

from downslope.rules import Rule

_HEAD = re.compile(r"(?!pre_|multi_)(.*_)?(head|classifier)s?")
_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.LazyBatchNorm1d, nn.LazyBatchNorm2d, nn.LazyBatchNorm3d)
_LEARNED_INPUT = re.compile(r"emb|pos(_|ition|$)|token")  # a bare parameter, such as `pos_embed` or `cls_token`


def group_of(model: nn.Module, rule: Rule) -> dict[str, Any]:
    """Return one group of all the parameters. Its "auxiliary" are the positions of those for `rule.auxiliary()`."""
    group: dict[str, Any] = {"params": list(model.named_parameters())}
    if not group["params"]:
        raise ValueError(f"This {type(model).__name__} has no parameters to optimize.")
    if rule.auxiliary() is not rule:
        outer = _embeddings(model) | _vectors(model) | {p for head in _heads(model) for p in head.parameters()}
        group["auxiliary"] = tuple(position for position, p in enumerate(model.parameters()) if p in outer)
    return group


def _embeddings(model: nn.Module) -> set[Tensor]:
    found: set[Tensor] = set()
    for module in model.modules():
        is_table = isinstance(module, nn.Embedding | nn.EmbeddingBag)
        found |= {p for name, p in module.named_parameters(recurse=False) if is_table or _LEARNED_INPUT.search(name)}
    return found


def _heads(model: nn.Module) -> list[nn.Module]:
    """The layers that the model says are its output, as those of transformers do, or names so; or else its last."""
    modules: list[Any] = list(model.modules())
    declared = [m.get_output_embeddings() for m in modules if hasattr(type(m), "get_output_embeddings")]
    if heads := [module for module in declared if module is not None]:
        return heads
    named: list[nn.Module] = []
    for path, module in model.named_modules():
        if _HEAD.fullmatch(path.rpartition(".")[2]) and not _is_in_block(path):
            named += module if isinstance(module, nn.ModuleList) else [module]
    last_layers = [layers[-1] for layers in map(_layers, named) if layers]
    return last_layers or _layers(model)[-1:]


def _is_in_block(path: str) -> bool:
    """Attention has heads too, but they lie inside one of a numbered stack of blocks."""
    return any(part.isdigit() for part in path.split(".")[1:])


def _layers(model: nn.Module) -> list[nn.Module]:
    """Those that hold a matrix or a kernel of their own, and are not embeddings."""
    others = _embeddings(model) | _vectors(model)
    return [module for module in model.modules() if not others.issuperset(module.parameters(recurse=False))]


def _vectors(model: nn.Module) -> set[Tensor]:
    """Gains and biases, which may have more than one axis."""
    of_norms = {p for module in model.modules() if isinstance(module, _NORMS) for p in module.parameters()}
    return of_norms | {p for name, p in model.named_parameters() if _is_vector(name, p)}


def _is_vector(name: str, parameter: Tensor) -> bool:
    if nn.parameter.is_lazy(parameter):  # it has no shape yet
        return False
    # A gain for each channel is (1, C, 1, 1), but the weight of a layer with one input or output is still a matrix.
    is_line = parameter.numel() in parameter.shape and name.rpartition(".")[2] != "weight"
    return parameter.ndim < 2 or is_line
