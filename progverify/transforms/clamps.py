"""Clamps: statements that clamp a controller's actions to the bounds that `always` requires.

A search then synthesizes only an unconstrained expression for each channel, from which the clamp
computes the actions. Like the search, a clamp is untrusted: the verifier detects any omission or
error.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from progverify.domains.exact import approximate_float
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, REAL, Expr
from progverify.syntax.traversal import walk_nodes
from progverify.syntax.typed import Action, Symbol, SymbolKind
from progverify.transforms.cnf import (
    Clause,
    build_comparison,
    extract_action_bounds,
    list_orientations,
    negate_atom,
    split_vector_bounds,
    substitute_expressions,
    to_cnf_clauses,
)
from progverify.transforms.holes import ClampAssignment, ClampLet, build_numeral
from progverify.typecheck.declarations import check_with_int_inference
from progverify.typecheck.expressions import is_built_in
from progverify.typecheck.loading import Spec
from progverify.typecheck.plant.declarations import PlantDeclarations

# A strict or computed bound is tightened by this fraction of the smallest gap between bounds.
_BOUND_MARGIN_FRACTION = 0.001
# A comparison of compound expressions is widened by this tolerance, because the policy rounds what
# the property evaluates exactly.
_ROUNDING_TOLERANCE = 1e-9
# A limit of this magnitude gives no information about the typical size of an action.
_UNBOUNDED_THRESHOLD = 1e30


@dataclass(frozen=True)
class ActionChannel:
    """A real value that encodes one action, or two exclusive ones: the first if it is positive."""

    name: str
    actions: tuple[Action, ...]

    @property
    def limits(self) -> tuple[float, float] | None:
        first, *second = self.actions
        if not first.symbol.type.is_numeric:
            return 0.0, float(len(first.symbol.type.members or (False, True)) - 1)
        if second and first.limits and second[0].limits:
            return -second[0].limits[1], first.limits[1]
        return first.limits if max(map(abs, first.limits or (0,))) < _UNBOUNDED_THRESHOLD else None

    @property
    def action(self) -> Action:
        """The channel as the real-valued action that the search assigns."""
        return Action(Symbol(self.name, SymbolKind.ACTION, REAL), self.limits)

    def encode_actions(self, values: Mapping[str, Expr]) -> Expr:
        """Build the channel's expression from `values`, the expressions of its actions."""
        first, *second = (values[action.symbol.name] for action in self.actions)
        action_type = self.actions[0].symbol.type
        if action_type.is_numeric:
            is_signed = second and second[0] != build_numeral(0)
            return nodes.Chain((first, *second), ("-",)) if is_signed else first
        conditions = [
            build_comparison(first, "==", nodes.Name(value_name))
            for value_name in action_type.members[1:]
        ] or [first]
        return nodes.If(
            tuple(
                (condition, build_numeral(index)) for index, condition in enumerate(conditions, 1)
            ),
            build_numeral(0),
        )

    def decode_action(self, action: Action) -> Expr:
        value, action_type = nodes.Name(self.name), action.symbol.type
        if action_type.is_numeric:
            signed = value if action is self.actions[0] else nodes.Unary("-", value)
            return signed if action_type == REAL else nodes.Call("round", (signed,))
        if action_type == BOOL:
            return build_comparison(value, ">", build_numeral(0.5))
        arms = tuple(
            (build_comparison(value, "<", build_numeral(index + 0.5)), nodes.Name(value_name))
            for index, value_name in enumerate(action_type.members)
        )
        return nodes.If(arms[:-1], arms[-1][1]) if arms[1:] else arms[0][1]


class Clamp:
    def __init__(
        self, spec: Spec, actions: Iterable[Action], sensors: Iterable[Symbol] | None = None
    ) -> None:
        """The clamp reads only `sensors`, by default all those that a policy may read."""
        declarations = check_with_int_inference(partial(PlantDeclarations, spec.lines))
        self._used_names = {*declarations.nodes_by_name, *declarations.enumerations}
        self._actions = list(actions)
        self._sensors = {
            sensor.name
            for sensor in (declarations.get_observed_symbols() if sensors is None else sensors)
        }
        self._constant_names = {
            line.name for line in spec.lines if isinstance(line, nodes.Constant)
        }
        self._previous_actions = {
            nodes.Call("prev", (nodes.Name(action.symbol.name),)): nodes.Name(
                self._create_fresh_name(f"last_{action.symbol.name}")
            )
            for action in self._actions
            if action.symbol.type == REAL
        }
        constant_values = {
            nodes.Name(symbol.name): build_numeral(approximate_float(value))
            for symbol, value in declarations.constants.items()
            if symbol.type.is_numeric
        }
        clauses = [
            clause
            for line in spec.lines
            if isinstance(line, nodes.Property)
            and line.operator is nodes.TemporalOperator.ALWAYS
            and line.hold
            and not nodes.has_temporal_operator(line.hold)
            for clause in to_cnf_clauses(
                substitute_expressions(
                    split_vector_bounds(line.hold, declarations.scalar_declarations),
                    {**constant_values, **self._previous_actions},
                )
            )
        ]
        pairs = self._find_exclusive_actions(clauses)
        self._bounds = {
            action: list(
                self._iter_action_bounds(
                    action, [clause for clause in clauses if clause not in pairs]
                )
            )
            for action in self._actions
        }
        partners = dict(pairs.values())
        self.channels = [
            self._create_channel(action, partners.get(action))
            for action in self._actions
            if action not in partners.values()
        ]

    def _create_fresh_name(self, name: str) -> str:
        name = name.replace("[", "_").replace("]", "_").removesuffix("_" if "]" in name else "")
        while name in self._used_names:
            name += "_"
        return name

    def _find_exclusive_actions(self, clauses: list[Clause]) -> dict[Clause, tuple[Action, Action]]:
        """Find the clauses that allow at most one of two non-negative actions to be positive."""
        exclusive_pairs: dict[Clause, tuple[Action, Action]] = {}
        zeros = [("<=", nodes.Integer(0)), ("<=", nodes.Real(0.0))]
        for clause in (clause for clause in clauses if len(clause) == 2):
            pair = [
                action
                for action in self._actions
                if action.symbol.type == REAL
                and action.limits
                and action.limits[0] == 0
                and all(action not in existing_pair for existing_pair in exclusive_pairs.values())
                if any(
                    bound in zeros
                    for atom in clause
                    for bound in extract_action_bounds(action.symbol.name, atom)
                )
            ]
            if len(pair) == 2:
                exclusive_pairs[clause] = pair[0], pair[1]
        return exclusive_pairs

    def _create_channel(self, action: Action, partner: Action | None) -> ActionChannel:
        name = action.symbol.name
        if partner:
            return ActionChannel(
                self._create_fresh_name(f"{name}_or_{partner.symbol.name}"), (action, partner)
            )
        is_direct = action.symbol.type == REAL and not self._bounds[action]
        return ActionChannel(
            name if is_direct else self._create_fresh_name(f"free_{name}"), (action,)
        )

    def _iter_action_bounds(
        self, action: Action, clauses: list[Clause]
    ) -> Iterator[tuple[Clause, str, Expr]]:
        """Yield (conditions, `min` or `max`, bound) from clauses whose last action is `action`."""
        earlier_actions = {
            other.symbol.name for other in self._actions[: self._actions.index(action)]
        }
        readable_names = (
            self._sensors
            | earlier_actions
            | {variable.name for variable in self._previous_actions.values()}
        )
        margin = _compute_bound_margin(
            action,
            [
                literal
                for clause in clauses
                for literal in clause
                if extract_action_bounds(action.symbol.name, literal)
            ],
        )
        for clause in clauses if action.symbol.type == REAL else ():
            atom = next(
                (
                    literal
                    for literal in clause
                    if extract_action_bounds(action.symbol.name, literal)
                ),
                None,
            )
            bounds = extract_action_bounds(action.symbol.name, atom) if atom else []
            conditions = tuple(
                _weaken_condition(negate_atom(literal), earlier_actions)
                for literal in clause
                if literal is not atom
            )
            subexpressions = list(walk_nodes((conditions, tuple(expr for _, expr in bounds))))
            if all(
                node.name in readable_names
                or nodes.split_element_name(node.name)[0] in self._constant_names
                for node in subexpressions
                if isinstance(node, nodes.Name)
            ) and all(
                is_built_in(node.name) for node in subexpressions if isinstance(node, nodes.Call)
            ):
                for relation, bound in bounds:
                    is_upper = relation[0] == "<"
                    if relation in "<>" or not _is_kind_ignoring_sign(
                        bound, nodes.Integer | nodes.Real
                    ):
                        signed_margin = nodes.Unary("-", margin) if is_upper else margin
                        bound = (
                            signed_margin
                            if bound == build_numeral(0)
                            else nodes.Chain((bound, margin), ("-" if is_upper else "+",))
                        )
                    yield conditions, "min" if is_upper else "max", bound

    def assign_channel(self, channel: ActionChannel, value: Expr) -> nodes.Assignment | nodes.Let:
        is_direct = channel.name == channel.actions[0].symbol.name
        return (nodes.Assignment if is_direct else nodes.Let)(channel.name, value)

    def wrap_statements(self, statements: Iterable[nodes.ControllerStatement]) -> nodes.Controller:
        """Build the clamped controller from `statements`, which assign every channel."""
        clamp_statements: list[nodes.ControllerStatement] = []
        for action in self._actions:
            channel = next(candidate for candidate in self.channels if action in candidate.actions)
            value, name = channel.decode_action(action), action.symbol.name
            for index, (conditions, function, bound) in enumerate(self._bounds[action]):
                if conditions and not _is_kind_ignoring_sign(value, nodes.Name):
                    temporary_name = self._create_fresh_name(f"{name}{index}")
                    clamp_statements.append(ClampLet(temporary_name, value))
                    value = nodes.Name(temporary_name)
                clamped = nodes.Call(function, (value, bound))
                guard = (
                    nodes.Chain(conditions, ("and",) * (len(conditions) - 1))
                    if conditions[1:]
                    else None
                )
                value = (
                    nodes.If(((guard or conditions[0], clamped),), value) if conditions else clamped
                )
            if name != channel.name:
                clamp_statements.append(ClampAssignment(name, value))
        referenced_nodes = set(walk_nodes(tuple(clamp_statements)))
        remembered_actions = {
            variable.name: call.arguments[0]
            for call, variable in self._previous_actions.items()
            if variable in referenced_nodes
        }
        memory = (nodes.Memory(name, None, nodes.Real(0.0)) for name in remembered_actions)
        return nodes.Controller(
            (
                *memory,
                *statements,
                *clamp_statements,
                *(nodes.Update(*pair) for pair in remembered_actions.items()),
            )
        )


def _compute_bound_margin(action: Action, atoms: list[Expr]) -> Expr:
    """Return a small fraction of the action's range and of the gaps between `atoms`' constants."""
    constants = sorted(
        {
            0.0,
            *(
                node.value
                for node in walk_nodes(tuple(atoms))
                if isinstance(node, nodes.Integer | nodes.Real)
            ),
        }
    )
    low, high = action.limits or (0, 1)
    gaps = (high - low, 1.0, *(upper - lower for lower, upper in itertools.pairwise(constants)))
    return build_numeral(float(f"{_BOUND_MARGIN_FRACTION * min(gaps):.1g}"))


def _is_kind_ignoring_sign(expr: Expr, node_type: object) -> bool:
    """Whether `expr` is an instance of `node_type`, ignoring unary operators and `abs`."""
    if isinstance(expr, nodes.Unary) or (isinstance(expr, nodes.Call) and expr.name == "abs"):
        return _is_kind_ignoring_sign(nodes.get_subexpressions(expr)[0], node_type)
    return isinstance(expr, node_type)  # type: ignore[arg-type]


def _weaken_condition(condition: Expr, actions: set[str]) -> Expr:
    """Return a condition that holds in floating point whenever `condition` holds exactly."""
    for left, relation, right in list_orientations(condition)[:1]:
        names = {node.name for node in walk_nodes(condition) if isinstance(node, nodes.Name)}
        if relation[0] in "<>" and not names <= actions:
            if not all(
                _is_kind_ignoring_sign(operand, nodes.Name | nodes.Integer | nodes.Real)
                for operand in (left, right)
            ):
                right = nodes.Chain(
                    (right, build_numeral(_ROUNDING_TOLERANCE)),
                    ("+" if relation[0] == "<" else "-",),
                )
            return build_comparison(left, relation[0] + "=", right)
    return condition
