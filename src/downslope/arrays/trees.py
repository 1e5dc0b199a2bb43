"""Nested dicts, lists and tuples, as a flat list of named leaves."""

from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any, NoReturn

Reader = Callable[[Any], list[Any]]


def named_leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its name, such as "layers.0.bias". A tree that is a single leaf is called "x"."""
    if (children := _children(tree)) is None:
        yield path or "x", tree
        return
    for key, child in children.items():
        yield from named_leaves(child, _join(path, key))


def places(tree: Any, path: str = "") -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield each item that sits in a dict or a list, and so could be replaced: its name, container, key and self."""
    for key, child in (_children(tree) or {}).items():
        if isinstance(tree, dict | list):
            yield _join(path, key), tree, key, child
        yield from places(child, _join(path, key))


def rebuild(tree: Any, leaves: Iterator[Any]) -> Any:
    """Return a tree of the same structure, with these leaves."""
    if isinstance(tree, Mapping):
        return {key: rebuild(child, leaves) for key, child in tree.items()}
    if not isinstance(tree, list | tuple):
        return next(leaves)
    children = [rebuild(child, leaves) for child in tree]
    return getattr(tree, "_make", type(tree))(children)


def spread(values: Any, tree: Any, what: str, path: str = "") -> list[Any]:
    """Return a value for each leaf of a tree. One value may serve a whole branch, and a key left out gives None."""
    children, given = _children(tree), _children(values)
    if children is None:
        return [values]
    if given is None:
        given = dict.fromkeys(children, values)
    elif not isinstance(values, Mapping):
        if isinstance(tree, Mapping) or len(given) != len(children):
            found = f"a {type(values).__name__} of {len(given)}"
            raise ValueError(f"The {what} do not match {repr(path) if path else 'the parameters'}: got {found}.")
        given = dict(zip(children, values, strict=True))
    if extra := [key for key in given if key not in children]:
        raise ValueError(f"The {what} name {_join(path, extra[0])!r}, which is not a parameter.")
    return [leaf for key, child in children.items() for leaf in spread(given.get(key), child, what, _join(path, key))]


def gradient_reader(tree: Any, path: str = "") -> Reader:
    """Return a quick function that lists the leaves of gradients for `tree`, where None stands for any branch."""
    children = _children(tree)
    if children is None:
        return lambda gradient: [gradient]
    keys, count, pick = children.keys(), len(children), itemgetter(*children or [None])

    def read_mapping(gradients: Any) -> list[Any]:
        if type(gradients) is dict and len(gradients) == count > 1:
            try:
                return [*pick(gradients)]
            except KeyError:
                pass
        if isinstance(gradients, Mapping) and gradients.keys() == keys:
            return [gradients[key] for key in keys]
        return [None] * count if gradients is None and path else _refuse(tree, gradients, path)

    def read_sequence(gradients: Any) -> list[Any]:
        if isinstance(gradients, (list, tuple)) and len(gradients) == count:
            return [*gradients]
        return [None] * count if gradients is None and path else _refuse(tree, gradients, path)

    read = read_mapping if isinstance(tree, Mapping) else read_sequence
    if all(_children(child) is None for child in children.values()):
        return read
    readers = [gradient_reader(child, _join(path, key)) for key, child in children.items()]

    def read_nested(gradients: Any) -> list[Any]:
        leaves = []
        for reader, branch in zip(readers, read(gradients)):  # noqa: B905 (lengths are checked, and it is hot)
            leaves += reader(branch)
        return leaves

    return read_nested


def _children(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, list | tuple):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    return None


def _join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _refuse(tree: Any, gradients: Any, path: str) -> NoReturn:
    expected, found = _children(tree) or {}, _children(gradients)
    if found is None or isinstance(tree, Mapping) != isinstance(gradients, Mapping):
        raise TypeError(
            f"The gradients{f' of {path!r}' if path else ''} must be a {type(tree).__name__} like the parameters, "
            f"got {type(gradients).__name__}."
        )
    missing = [_join(path, key) for key in expected if key not in found]
    extra = [_join(path, key) for key in found if key not in expected]
    problems = [f"parameter {name!r} has no gradient (pass None to skip it)" for name in missing[:1]]
    problems += [f"the gradient {name!r} has no parameter" for name in extra[:1]]
    raise ValueError(f"The gradients do not match the parameters: {', and '.join(problems)}.")
