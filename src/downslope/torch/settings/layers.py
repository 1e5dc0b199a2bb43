"""Tells a model's hidden layers from its embeddings and its head, which rules for matrices leave to another."""

import re
from typing import Any

from torch import Tensor, nn

from downslope.rules import Rule

_HEAD = re.compile(r"(.*_)?(head|classifier)s?")
_LEARNED_INPUT = re.compile(r"emb|pos(_|ition|$)|token")  # a bare parameter, such as `pos_embed` or `cls_token`


def group_of(model: nn.Module, rule: Rule) -> dict[str, Any]:
    """Return one group of all the parameters. Its "auxiliary" are the positions of those for `rule.auxiliary()`."""
    group: dict[str, Any] = {"params": list(model.named_parameters())}
    if not group["params"]:
        raise ValueError(f"This {type(model).__name__} has no parameters to optimize.")
    if rule.auxiliary() is not rule:
        outer = _embeddings(model) | {p for head in _heads(model) for p in head.parameters()}
        group["auxiliary"] = tuple(i for i, p in enumerate(model.parameters()) if p in outer or _is_vector(p))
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
    embeddings = _embeddings(model)
    return [m for m in model.modules() if not all(_is_vector(p) or p in embeddings for p in m.parameters(False))]


def _is_vector(parameter: Tensor) -> bool:
    """A lazy layer's parameters have no shape yet."""
    return parameter.ndim < 2 and not nn.parameter.is_lazy(parameter)
