"""The value of a goal at the step where a machine has halted, and its actions have no value.

The goal is evaluated in Kleene's three-valued logic, where a read of an action is unknown, and it
is met only if it is true. So `a or b`, `not a implies b` and `if a then true else b` agree.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from progverify.syntax import typed
from progverify.syntax.nodes import BOOL
from progverify.syntax.typed import Expr, Symbol
from progverify.syntax.typed_logic import FALSE, TRUE, conjoin, disjoin, negate
from progverify.typecheck.expression_limits import iter_reads, list_operands, map_fields


@dataclass(frozen=True)
class HaltedStep:
    """At step 0 `prev(e)` is `e`, so with `is_first` the history of `actions` is unknown too."""

    actions: Collection[Symbol]
    is_first: bool
    _tests: dict[tuple[Expr, bool], Expr] = field(default_factory=dict)
    # The rows of a matrix product share it, so without these the work is exponential in the depth.
    _known_tests: dict[typed.MatrixProduct, Expr] = field(default_factory=dict)
    _rewritten_products: dict[typed.MatrixProduct, typed.MatrixProduct] = field(
        default_factory=dict
    )

    def reads_action(self, expr: Expr) -> bool:
        is_delayed = None if self.is_first else False
        return any(read.symbol in self.actions for read in iter_reads(expr, is_delayed))

    def build_test(self, condition: Expr, expected: bool = True) -> Expr:
        """A condition that holds exactly if `condition` has the `expected` value."""
        if (condition, expected) not in self._tests:
            self._tests[condition, expected] = self._derive_test(condition, expected)
        return self._tests[condition, expected]

    def _derive_test(self, condition: Expr, expected: bool) -> Expr:
        if not self.reads_action(condition):
            return condition if expected else negate(condition)
        match condition:
            case typed.Apply(function="not"):
                return self.build_test(condition.arguments[0], not expected)
            case typed.Prev():
                return self.build_test(condition.operand, expected)
            case typed.InlinedCall():
                return self._rebuild_call(condition, self.build_test(condition.body, expected))
            case typed.If():
                result = self.build_test(condition.otherwise, expected)
                for guard, value in reversed(condition.arms):
                    if_true = [self.build_test(guard, False), self.build_test(value, expected)]
                    if_false = [self.build_test(guard, True), result]
                    result = conjoin([disjoin(if_true), disjoin(if_false)])
                return result
            case typed.Chain(operators=("implies", *_)):
                *premises, conclusion = condition.operands
                return self.build_test(disjoin([*map(negate, premises), conclusion]), expected)
            case typed.Chain(operators=("and" | "or" as operator, *_)):
                join = conjoin if (operator == "and") == expected else disjoin
                return join([self.build_test(operand, expected) for operand in condition.operands])
            case typed.Chain():
                comparisons = [
                    replace(
                        condition,
                        operands=condition.operands[index : index + 2],
                        operators=(operator,),
                    )
                    for index, operator in enumerate(condition.operators)
                ]
                join = conjoin if expected else disjoin
                return join(
                    [
                        self._build_comparison_test(comparison, expected)
                        for comparison in comparisons
                    ]
                )
        return FALSE

    def _rebuild_call(self, call: typed.InlinedCall, body: Expr) -> Expr:
        """The arguments that read no action are still evaluated, so their faults still count."""
        arguments = tuple(
            argument for argument in call.arguments if not self.reads_action(argument)
        )
        return replace(call, arguments=arguments, body=body)

    def _build_comparison_test(self, comparison: typed.Chain, expected: bool) -> Expr:
        left, right = comparison.operands
        if left.type == BOOL:
            must_be_equal = (comparison.operators[0] == "==") == expected
            return disjoin(
                conjoin(
                    [
                        self.build_test(left, left_value),
                        self.build_test(right, left_value == must_be_equal),
                    ]
                )
                for left_value in (True, False)
            )
        value = self._rewrite_guards(comparison)
        is_known = self._build_known_test(comparison)
        return conjoin([is_known, value if expected else negate(value)])

    def _build_known_test(self, expr: Expr) -> Expr:
        """A condition that holds if evaluating a number or an enum value reads no action."""
        if isinstance(expr, typed.MatrixProduct):
            if expr not in self._known_tests:
                tests = dict.fromkeys(map(self._build_known_test, expr.vector))
                self._known_tests[expr] = conjoin(tests)
            return self._known_tests[expr]
        if not self.reads_action(expr):
            return TRUE
        match expr:
            case typed.Read():
                return FALSE
            # Its signal is evaluated at earlier steps too, where rewritten guards would be wrong.
            case typed.Pid(signal=signal) if self.reads_action(signal):
                return FALSE
            case typed.InlinedCall():
                return self._build_known_test(expr.body)
            case typed.If():
                arms = []
                for guard, value in expr.arms:
                    arms.append((self.build_test(guard), self._build_known_test(value)))
                    arms.append((negate(self.build_test(guard, False)), FALSE))
                otherwise = self._build_known_test(expr.otherwise)
                return typed.If(BOOL, expr.syntax, tuple(arms), otherwise)
        operands = [operand for operand, lag in list_operands(expr) if self.is_first or not lag]
        return conjoin(dict.fromkeys(map(self._build_known_test, operands)))

    def _rewrite_guards(self, node: Any) -> Any:
        """The same value where it is known, computed without evaluating any unknown operand."""
        if isinstance(node, typed.MatrixProduct):
            if node not in self._rewritten_products:
                self._rewritten_products[node] = map_fields(node, self._rewrite_guards)
            return self._rewritten_products[node]
        if isinstance(node, Expr) and not self.reads_action(node):
            return node
        if isinstance(node, typed.InlinedCall):
            return self._rebuild_call(node, self._rewrite_guards(node.body))
        if isinstance(node, typed.If):
            arms = [
                (self.build_test(guard), self._rewrite_guards(value)) for guard, value in node.arms
            ]
            return replace(node, arms=tuple(arms), otherwise=self._rewrite_guards(node.otherwise))
        return map_fields(node, self._rewrite_guards)
