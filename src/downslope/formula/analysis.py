"""What can be told of a formula's nodes without running it: when each is needed, and which are symmetric."""

from collections.abc import Sequence

from downslope.formula.symbols import PRODUCTS, Node
from downslope.formula.tracing import Formula

Condition = frozenset[tuple[int, bool]]  # holds if each of these numbers has this truth value
ALWAYS: Condition = frozenset()

_IDENTITY = -1


def conditions_of(formula: Formula) -> dict[int, Condition]:
    """Return the nodes that the results depend on, each with the tests of `np.where` that all its uses lie behind."""
    results = [formula.weights, *(node for _, node in (*formula.slots, *formula.scalars)), *formula.totals]
    conditions = dict.fromkeys(results, ALWAYS)
    for index, node in reversed(list(enumerate(formula.nodes))):
        if index in conditions:
            uses = [conditions[index]] * len(node.operands)
            if node.op == "where" and formula.nodes[node.args[0]].shape is None:
                uses[1:] = [conditions[index] | {(node.args[0], truth)} for truth in (True, False)]
            for operand, use in zip(node.operands, uses, strict=True):
                conditions[operand] = conditions.get(operand, use) & use
    return conditions


def symmetric_products(nodes: Sequence[Node]) -> set[int]:
    """Return the products of which half need be worked out: X Xᵀ, and those of two polynomials in the same X Xᵀ."""
    variable: dict[int, int] = {}  # for each polynomial, the matrix that it is a polynomial in
    for index, (op, args, _) in enumerate(nodes):
        if op == "eye":
            variable[index] = _IDENTITY
        elif op in PRODUCTS and _are_transposes(nodes, *args):
            variable[index] = index
        elif op in (*PRODUCTS, "add", "subtract", "multiply"):
            terms = [arg for arg in args if op != "multiply" or nodes[arg].shape is not None]
            variables = {variable.get(term) for term in terms}
            is_polynomial = None not in variables and len(variables - {_IDENTITY}) <= 1
            if is_polynomial and (op != "multiply" or len(terms) == 1):
                variable[index] = max(variable[term] for term in terms)
    return {index for index in variable if nodes[index].op in PRODUCTS}


def _are_transposes(nodes: Sequence[Node], a: int, b: int) -> bool:
    return any(nodes[x].op == "transpose" and nodes[x].args == (y, (1, 0)) for x, y in ((a, b), (b, a)))
