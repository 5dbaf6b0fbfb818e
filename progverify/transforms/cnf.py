"""Converts the condition of an `always` to CNF, and extracts bounds on actions from its atoms."""

import itertools
from collections.abc import Container, Mapping
from typing import Any

from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.syntax.traversal import transform_tree

# A disjunction of literals.
Clause = tuple[Expr, ...]
_NEGATED_RELATIONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_CONVERSE_RELATIONS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_MAX_CLAUSES = 16


def build_comparison(left: Expr, relation: str, right: Expr) -> Expr:
    return nodes.Chain((left, right), (relation,))


def list_orientations(atom: Expr) -> list[tuple[Expr, str, Expr]]:
    """Return a comparison as (left, relation, right), and its converse. Empty for other atoms."""
    if not (isinstance(atom, nodes.Chain) and atom.operators[0] in _NEGATED_RELATIONS):
        return []
    (left, right), (relation,) = atom.operands, atom.operators
    return [(left, relation, right), (right, _CONVERSE_RELATIONS[relation], left)]


def negate_atom(atom: Expr) -> Expr:
    for left, relation, right in list_orientations(atom)[:1]:
        return build_comparison(left, _NEGATED_RELATIONS[relation], right)
    return atom.operand if isinstance(atom, nodes.Unary) else nodes.Unary("not", atom)


def to_cnf_clauses(condition: Expr, polarity: bool = True) -> list[Clause]:
    """Return the CNF of `condition`, or of its negation if `polarity` is False.

    The result is truncated to `_MAX_CLAUSES` clauses, so it is implied but may be weaker.
    """
    parts: list[tuple[Expr, bool]]
    match condition:
        case nodes.Unary("not", operand):
            return to_cnf_clauses(operand, not polarity)
        case nodes.Chain(operands, ("and" | "or" as connective, *_)):
            parts, is_conjunction = (
                [(operand, polarity) for operand in operands],
                (connective == "and") == polarity,
            )
        case nodes.Chain((*premises, conclusion), ("implies", *_)):
            parts, is_conjunction = (
                [*((premise, not polarity) for premise in premises), (conclusion, polarity)],
                not polarity,
            )
        case nodes.Chain(operands, (first_relation, _, *_) as relations) if (
            first_relation in _NEGATED_RELATIONS
        ):
            comparisons = zip(operands, relations, operands[1:], strict=False)
            parts, is_conjunction = (
                [(build_comparison(*comparison), polarity) for comparison in comparisons],
                polarity,
            )
        case _:
            return [(condition if polarity else negate_atom(condition),)]
    part_clauses = [to_cnf_clauses(*part) for part in parts]
    clauses = (
        itertools.chain(*part_clauses)
        if is_conjunction
        else (sum(combination, ()) for combination in itertools.product(*part_clauses))
    )
    return list(itertools.islice(clauses, _MAX_CLAUSES))


def extract_action_bounds(action: str, atom: Expr) -> list[tuple[str, Expr]]:
    """Return the (relation, bound) pairs that `atom` imposes on `action`.

    The result is empty unless `atom` has the form `u < E`, `u == E`, `abs(u) < E` or `abs(u - C) <
    E`.
    """
    name = nodes.Name(action)
    for left, relation, right in list_orientations(atom):
        match left:
            case nodes.Name() if left == name and relation != "!=":
                return [
                    (bound_relation, right)
                    for bound_relation in (("<=", ">=") if relation == "==" else (relation,))
                ]
            case nodes.Call("abs", (inner,)) if relation[0] == "<":
                low: Expr = nodes.Unary("-", right)
                high = right
                if (
                    isinstance(inner, nodes.Chain)
                    and inner.operators == ("-",)
                    and name in inner.operands
                ):
                    minuend, subtrahend = inner.operands
                    center = subtrahend if minuend == name else minuend
                    low = nodes.Chain((center, right), ("-",))
                    high = nodes.Chain((center, right), ("+",))
                elif inner != name:
                    continue
                return [(relation, high), (_CONVERSE_RELATIONS[relation], low)]
    return []


def split_vector_bounds(condition: Expr, scalar_names: Container[str]) -> Expr:
    """Rewrite `max(x) < c`, `max(abs(x)) < c` and `min(x) > c` as a bound on each element."""

    def split_comparison(node: Any) -> Expr | None:
        is_comparison = isinstance(node, nodes.Chain) and len(node.operators) == 1
        for left, relation, right in list_orientations(node) if is_comparison else ():
            match left, relation[0]:
                case (nodes.Call("max", (vector,)), "<") | (nodes.Call("min", (vector,)), ">"):
                    bounds = [
                        build_comparison(element, relation, right)
                        for element in _list_elements(vector, scalar_names)
                    ]
                    if len(bounds) > 1:
                        return nodes.Chain(tuple(bounds), ("and",) * (len(bounds) - 1))
                    return bounds[0] if bounds else None
        return None

    return transform_tree(condition, split_comparison)


def _list_elements(vector: Expr, scalar_names: Container[str]) -> list[Expr]:
    match vector:
        case nodes.Call("abs", (inner,)):
            return [nodes.Call("abs", (item,)) for item in _list_elements(inner, scalar_names)]
        case nodes.Name(name):
            names = (nodes.format_element_name(name, index) for index in itertools.count())
            return list(map(nodes.Name, itertools.takewhile(scalar_names.__contains__, names)))
    return []


def substitute_expressions(expr: Expr, values: Mapping[Any, Expr]) -> Expr:
    return transform_tree(expr, values.get)
