"""Type-checks the properties, lemmas and probability bounds of a plant or a grid world."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace

from flint import fmpq

from progverify.errors import InputError
from progverify.syntax import nodes, typed
from progverify.syntax.claims import reject_nested_probability
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import BOOL, INT, REAL, TemporalOperator, has_temporal_operator
from progverify.syntax.typed_logic import build_integer, conjoin
from progverify.typecheck.declarations import forbid_int_inference, make_redeclaration_error
from progverify.typecheck.expression_limits import iter_reads
from progverify.typecheck.expressions import ExpressionChecker
from progverify.typecheck.scope import STEP_BOUND, Scope

_NESTING_OPERATORS = (TemporalOperator.ALWAYS, TemporalOperator.EVENTUALLY, TemporalOperator.UNTIL)


def check_properties(
    statements: Iterable[nodes.Node], type_checker: ExpressionChecker, scope: Scope
) -> tuple[typed.Property, ...]:
    properties: dict[str, typed.Property] = {}
    for statement in statements:
        if isinstance(statement, nodes.Property):
            if earlier := properties.get(statement.name):
                raise make_redeclaration_error(
                    statement.name, statement.name_position, earlier.syntax.name_position
                )
            prop = check_property(statement, type_checker, scope)
            properties[statement.name] = prop
            if statement.is_lemma and prop.operator is not TemporalOperator.ALWAYS:
                message = "a lemma is `always P` or `always P for N steps`, with no nested operator"
                raise InputError(message, statement.position, "declare this as a `property`")
    return tuple(properties.values())


def check_property(
    syntax: nodes.Property, type_checker: ExpressionChecker, scope: Scope
) -> typed.Property:
    """Check a property, a lemma, or the event of a `probability`."""
    reject_nested_probability(syntax)
    return _PropertyChecker(type_checker, scope, syntax).check_property()


def check_probability_bounds(
    statements: Iterable[nodes.Node], type_checker: ExpressionChecker, scope: Scope
) -> tuple[typed.ProbabilityBound, ...]:
    return tuple(
        typed.ProbabilityBound(
            bound.name,
            check_property(bound.event, type_checker, scope),
            bound.comparison,
            _evaluate_threshold(bound.threshold, type_checker),
            bound,
        )
        for bound in statements
        if isinstance(bound, nodes.ProbabilityBound)
    )


def _evaluate_threshold(expr: nodes.Expr, type_checker: ExpressionChecker) -> fmpq:
    threshold = type_checker.check_constant(expr, REAL)
    if not isinstance(threshold, fmpq):
        message = "the threshold of a probability must be rational"
        raise InputError(message, expr.position, "write it as a decimal or a fraction")
    if not 0 <= threshold <= 1:
        message = "the threshold of a probability must be from 0 to 1"
        raise InputError(message, expr.position, "write 0.95 for 95%")
    return threshold


def _suggest_goal_rewrite(syntax: nodes.Property) -> str:
    """Return the hint for a temporal operator in a goal that must be a condition."""
    match syntax.operator, syntax.goal:
        case TemporalOperator.ALWAYS_EVENTUALLY, nodes.Temporal(
            operator=TemporalOperator.ALWAYS, bound=None
        ):
            return "write `eventually always P`, which means the same on an infinite run"
        case TemporalOperator.EVENTUALLY_ALWAYS, nodes.Temporal(
            operator=TemporalOperator.EVENTUALLY, bound=None
        ):
            return "write `always eventually P`, which means the same on an infinite run"
    return (
        "only `always`, `eventually` and `until` nest,"
        " and each but an outermost `always` needs a step bound"
    )


def _suggest_unbounded_rewrite(syntax: nodes.Property) -> str:
    """Return the end of the hint for a missing bound: a form of `syntax` that may need none."""
    match syntax.operator, syntax.hold:
        case TemporalOperator.ALWAYS | TemporalOperator.FORMULA, nodes.Chain(_, ("and", *_)):
            return ", or declare a separate property for each operand of `and`"
        case TemporalOperator.ALWAYS, nodes.Chain(_, ("or", *_)):
            return ", or write a response as `always (A implies eventually B)`"
    return ""


@dataclass(frozen=True)
class _PropertyChecker:
    type_checker: ExpressionChecker
    scope: Scope
    syntax: nodes.Property

    def check_property(self) -> typed.Property:
        syntax, operator = self.syntax, self.syntax.operator
        prop = typed.Property(syntax.name, operator, None, None, None, syntax)
        if response := self._check_response(prop):
            return response
        if operator is TemporalOperator.FORMULA and syntax.hold:
            return replace(prop, formula=self._check_formula(syntax.hold))
        if operator in _NESTING_OPERATORS and any(
            map(has_temporal_operator, (syntax.hold, syntax.goal))
        ):
            root = nodes.Temporal(
                operator, syntax.hold, syntax.goal, syntax.bound, position=syntax.position
            )
            formula = self._check_temporal(root, needs_bound=operator != TemporalOperator.ALWAYS)
            return replace(prop, operator=TemporalOperator.FORMULA, formula=formula)
        if syntax.goal and has_temporal_operator(syntax.goal):
            message = "a temporal operator is not allowed here"
            raise InputError(message, syntax.goal.position, _suggest_goal_rewrite(syntax))
        hold, goal = (
            self._check_condition(condition) if condition else None
            for condition in (syntax.hold, syntax.goal)
        )
        prop, bound = replace(prop, hold=hold, goal=goal), self._check_bound(syntax.bound)
        if isinstance(bound, typed.Expr):
            return replace(prop, variable_bound=bound)
        return replace(prop, bound=bound)

    def _check_response(self, prop: typed.Property) -> typed.Property | None:
        """Return `prop` with its operands if it is `always (A implies eventually B)`."""
        match prop.syntax:
            case nodes.Property(
                operator=TemporalOperator.ALWAYS,
                hold=nodes.Chain(
                    (*premises, nodes.Temporal(TemporalOperator.EVENTUALLY, None, goal, None)),
                    ("implies", *_),
                ),
                bound=None,
            ) if goal and not any(map(has_temporal_operator, (*premises, goal))):
                return replace(
                    prop,
                    operator=TemporalOperator.RESPONSE,
                    trigger=conjoin([self._check_condition(premise) for premise in premises]),
                    goal=self._check_condition(goal),
                )
        return None

    def _check_condition(self, expr: nodes.Expr) -> typed.Expr:
        is_lemma = self.syntax.is_lemma
        with forbid_int_inference("a lemma", expr.position) if is_lemma else nullcontext():
            return self.type_checker.check_expression(expr, self.scope, BOOL)

    def _check_bound(self, expr: nodes.Expr | None) -> int | typed.Expr | None:
        if expr is None:
            return None
        with forbid_int_inference(STEP_BOUND.description, expr.position):
            bound = self.type_checker.check_expression(expr, Scope(STEP_BOUND), INT)
        constants = self.type_checker.declarations.constants
        if all(read.symbol in constants for read in iter_reads(bound)):
            return self.type_checker.check_integer_constant(expr, 0, MAX_INTEGER)
        return typed.Apply(INT, expr, "max", (bound, build_integer(0)))

    def _check_formula(self, expr: nodes.Expr) -> typed.Formula:
        match expr:
            case nodes.Temporal():
                return self._check_temporal(expr, needs_bound=True)
            case _ if not has_temporal_operator(expr):
                pass
            case nodes.Unary("not", operand):
                return typed.Negation(expr, self._check_formula(operand))
            case nodes.Chain(operands, ("and" | "or" as operator, *_)):
                return typed.Junction(expr, operator, tuple(map(self._check_formula, operands)))
            case nodes.Chain((*premises, conclusion), ("implies", *_)):
                negations = [
                    typed.Negation(nodes.Unary("not", premise), self._check_formula(premise))
                    for premise in premises
                ]
                return typed.Junction(expr, "or", (*negations, self._check_formula(conclusion)))
        return self._check_condition(expr)

    def _check_temporal(self, expr: nodes.Temporal, needs_bound: bool) -> typed.Temporal:
        if needs_bound and expr.bound is None:
            keyword = "for" if expr.operator is TemporalOperator.ALWAYS else "within"
            message = "in a nested formula, only an outermost `always` may have no bound"
            hint = f"add `{keyword} N steps`{_suggest_unbounded_rewrite(self.syntax)}"
            raise InputError(message, expr.position, hint)
        hold, goal = (
            self._check_formula(operand) if operand else None for operand in (expr.hold, expr.goal)
        )
        return typed.Temporal(expr, expr.operator, hold, goal, self._check_bound(expr.bound))
