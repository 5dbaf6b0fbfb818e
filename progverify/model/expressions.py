"""Lowers typed expressions to terms."""

from collections.abc import Iterable
from functools import partial, reduce

from flint import fmpq

from progverify.domains.exact import EXACT
from progverify.domains.operators import INFIX_OPERATORS, NumberDomain
from progverify.errors import InternalError
from progverify.model.extremum_bounds import split_extremum_bound
from progverify.model.terms import Term, TermFactory
from progverify.syntax import typed
from progverify.syntax.typed import PID_HISTORY, Symbol, SymbolKind

_PLANT_KINDS = (SymbolKind.PARAM, SymbolKind.STATE, SymbolKind.INPUT, SymbolKind.SENSOR)
_RELATIONS = {"<": "lt", "<=": "le", ">": "lt", ">=": "le", "==": "eq", "!=": "eq"}


class ExpressionLowering:
    def __init__(self, plant_domain: NumberDomain) -> None:
        self.terms = TermFactory(plant_domain)
        self.values: dict[Symbol, Term] = {}
        # Within a flow's period: the current values that differ from those at the period's start.
        self.flow_values: dict[Symbol, Term] = {}
        # The policy's readings of sensors whose history it takes.
        self.recorded_reads: dict[Term, None] = {}
        # By (product, in_policy, lag): its vector's terms, and the `flow_values` that they read.
        self._vectors: dict[
            tuple[typed.MatrixProduct, bool, int], tuple[tuple[Term, ...], dict[Symbol, Term]]
        ] = {}

    def _lower_clip(self, value: Term, low: Term, high: Term) -> Term:
        return self.terms.apply_operator("min", self.terms.apply_operator("max", value, low), high)

    def lower_expression(self, expr: typed.Expr, in_policy: bool = False, lag: int = 0) -> Term:
        """The term for the value that `expr` had `lag` steps ago."""
        terms = self.terms
        apply = partial(terms.apply_operator, in_policy=in_policy)

        def lower_all(parts: Iterable[typed.Expr]) -> list[Term]:
            return [self.lower_expression(part, in_policy, lag) for part in parts]

        match expr:
            case typed.Literal(value=str(enum_value)):
                return terms.make_constant(expr.type.members.index(enum_value))
            case typed.Literal(value=fmpq()):
                return terms.make_constant(terms.plant_domain.convert(expr.value))
            case typed.Literal():
                return terms.make_constant(expr.value)
            case typed.Read():
                if lag == 0 and expr.symbol in self.flow_values:
                    signal = self.flow_values[expr.symbol]
                else:
                    signal = self.values[expr.symbol]
                if in_policy and expr.symbol.kind in _PLANT_KINDS and expr.type.is_numeric:
                    signal = terms.make_read(signal)
                    if lag and signal.operator == "read":
                        self.recorded_reads[signal] = None
                return terms.make_prev(signal, lag)
            case typed.Chain() if (
                terms.plant_domain is EXACT
                and not in_policy
                and (bounds := split_extremum_bound(expr))
            ):
                return terms.conjoin(lower_all(bounds))
            case typed.Chain():
                return self._lower_chain(expr.operators, lower_all(expr.operands), in_policy)
            case typed.If():
                arms = [lower_all(arm) for arm in expr.arms]
                result = self.lower_expression(expr.otherwise, in_policy, lag)
                for condition, value in reversed(arms):
                    result = terms.make_ite(condition, value, result)
                return result
            case typed.Apply(function="not"):
                return terms.negate(*lower_all(expr.arguments))
            case typed.Apply(function="clip"):
                return self._lower_clip(*lower_all(expr.arguments))
            case typed.Apply(function="min" | "max"):
                return reduce(partial(apply, expr.function), lower_all(expr.arguments))
            case typed.Apply(function="argmax"):
                return self._lower_argmax(lower_all(expr.arguments))
            case typed.Apply(function="interp"):
                return self._lower_interpolation(lower_all(expr.arguments), in_policy)
            case typed.Apply():
                return apply(expr.function, *lower_all(expr.arguments))
            case typed.Prev():
                return self.lower_expression(expr.operand, in_policy, lag + expr.steps)
            case typed.Power():
                return self._lower_power(
                    self.lower_expression(expr.base, in_policy, lag), expr.exponent, in_policy
                )
            case typed.Pid():
                readings = [
                    self.lower_expression(expr.signal, in_policy, lag + age)
                    for age in range(PID_HISTORY + 1)
                ]
                target, *gains = lower_all((expr.target, *expr.gains))
                errors = [apply("sub", target, reading) for reading in readings]
                integral = reduce(partial(apply, "add"), errors)
                derivative = apply("sub", readings[1], readings[0])
                components = errors[0], integral, derivative
                products = [apply("mul", *pair) for pair in zip(gains, components, strict=True)]
                return reduce(partial(apply, "add"), products)
            case typed.InlinedCall():
                *arguments, result = lower_all((*expr.arguments, expr.body))
                for argument in reversed(arguments):
                    result = terms.make_sequence(argument, result)
                return result
            case typed.ProductRow(product=product):
                vector, flow_values = self._vectors.get((product, in_policy, lag), ((), None))
                if flow_values is not self.flow_values:
                    vector = tuple(lower_all(product.vector))
                    self._vectors[product, in_policy, lag] = vector, self.flow_values
                return terms.make_dot(product.rows[expr.index], vector, in_policy)
        raise InternalError("only a grid world has cells")

    def _lower_argmax(self, elements: list[Term]) -> Term:
        """The last comparison reads every element, so none of their faults is skipped."""
        terms = self.terms
        maximum, result = elements[0], terms.make_constant(0)
        if len(elements) == 1:
            return terms.make_sequence(maximum, result)
        for index in range(1, len(elements)):
            if index > 1:
                maximum = terms.apply_operator("max", maximum, elements[index - 1])
            is_greater = terms.make_comparison("lt", maximum, elements[index])
            result = terms.make_ite(is_greater, terms.make_constant(index), result)
        return result

    def _lower_interpolation(self, arguments: list[Term], in_policy: bool) -> Term:
        terms = self.terms
        apply = partial(terms.apply_operator, in_policy=in_policy)
        x, *table = arguments
        xs, ys = table[: len(table) // 2], table[len(table) // 2 :]
        result = ys[-1]
        for index in reversed(range(len(xs) - 1)):
            low, high = xs[index : index + 2]
            slope = apply("div", apply("sub", ys[index + 1], ys[index]), apply("sub", high, low))
            # Clipping changes no value in this segment, and gives its term tight interval bounds.
            offset = apply("sub", self._lower_clip(x, low, high), low)
            value = apply("add", ys[index], apply("mul", slope, offset))
            result = terms.make_ite(terms.make_comparison("lt", x, high), value, result)
        result = terms.make_ite(terms.make_comparison("le", x, xs[0]), ys[0], result)
        for entry in reversed(table):
            result = terms.make_sequence(entry, result)
        return result

    def _lower_power(self, base: Term, exponent: int, in_policy: bool) -> Term:
        terms = self.terms
        if exponent < 0:
            power = self._lower_power(base, -exponent, in_policy)
            return terms.apply_operator("div", terms.make_constant(1), power, in_policy=in_policy)
        if exponent == 0:
            return terms.make_sequence(base, terms.make_constant(1))
        if exponent % 2 == 0 and terms.plant_domain is EXACT and not in_policy:
            return terms.apply_operator("square", self._lower_power(base, exponent // 2, in_policy))
        return reduce(partial(terms.apply_operator, "mul", in_policy=in_policy), [base] * exponent)

    def _lower_chain(
        self, operators: tuple[str, ...], operands: list[Term], in_policy: bool
    ) -> Term:
        terms = self.terms
        if operators[0] == "and":
            return terms.conjoin(operands)
        if operators[0] == "or":
            return terms.disjoin(operands)
        if operators[0] == "implies":
            return terms.disjoin([*map(terms.negate, operands[:-1]), operands[-1]])
        if operators[0] in INFIX_OPERATORS:
            result = operands[0]
            for operator, operand in zip(operators, operands[1:], strict=True):
                result = terms.apply_operator(
                    INFIX_OPERATORS[operator], result, operand, in_policy=in_policy
                )
            return result
        comparisons = []
        for operator, a, b in zip(operators, operands, operands[1:], strict=False):
            left, right = (b, a) if operator in (">", ">=") else (a, b)
            comparison = terms.make_comparison(_RELATIONS[operator], left, right)
            comparisons.append(terms.negate(comparison) if operator == "!=" else comparison)
        return terms.conjoin(comparisons)
