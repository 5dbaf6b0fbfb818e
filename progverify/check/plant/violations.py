"""Explains a violation: the comparison that causes it, and its margin (robustness)."""

from dataclasses import dataclass

from progverify.check.value_conversion import SpecValue
from progverify.domains.exact import EXACT, approximate_float, sub
from progverify.reference.expressions import evaluate, evaluate_relation
from progverify.reference.plant.run import PlantRun
from progverify.syntax import nodes, typed
from progverify.syntax.expression_printer import format_expression


@dataclass(frozen=True)
class Violation:
    """`condition` is false. If it is a numeric comparison, its operands are `margin` apart."""

    condition: str
    margin: float | None = None
    operand_values: tuple[float, float] | None = None


def explain_violation(
    expr: typed.Expr, run: PlantRun, step: int, expected: bool = True
) -> Violation:
    """Explain why `expr` does not have the `expected` value at `step` of `run`."""

    def evaluate_at_step(subexpression: typed.Expr) -> SpecValue:
        return evaluate(subexpression, run.frames, step, EXACT)

    match expr:
        case typed.Apply(function="not"):
            return explain_violation(expr.arguments[0], run, step, not expected)
        case typed.InlinedCall(syntax=nodes.Call()):
            return explain_violation(expr.body, run, step, expected)
        case typed.If():
            taken = next(
                (result for guard, result in expr.arms if evaluate_at_step(guard)), expr.otherwise
            )
            return explain_violation(taken, run, step, expected)
        case typed.Chain(operators=("implies", *_)) if expected:
            return explain_violation(expr.operands[-1], run, step)
        case typed.Chain(operators=("and" | "or" as connective, *_)):
            if expected == (connective == "and"):
                return explain_violation(
                    next(
                        operand
                        for operand in expr.operands
                        if evaluate_at_step(operand) != expected
                    ),
                    run,
                    step,
                    expected,
                )
            return select_smallest_violation(
                [explain_violation(operand, run, step, expected) for operand in expr.operands]
            )
        case typed.Chain(syntax=nodes.Chain(operand_syntax)) if expr.operands[0].type.is_numeric:
            violations = []
            for index, relation in enumerate(expr.operators):
                left, right = map(evaluate_at_step, expr.operands[index : index + 2])
                text = format_expression(
                    nodes.Chain(operand_syntax[index : index + 2], (relation,))
                )
                operand_values = approximate_float(left), approximate_float(right)
                margin = abs(approximate_float(sub(left, right)))
                violations.append(
                    Violation(text if expected else f"not ({text})", margin, operand_values)
                )
                if not evaluate_relation(relation, left, right, EXACT):
                    return violations[-1]
            return select_smallest_violation(violations)
    condition = expr.syntax if expected else nodes.Unary("not", expr.syntax)
    return Violation(format_expression(condition))


def select_smallest_violation(violations: list[Violation]) -> Violation:
    return min(
        violations,
        key=lambda violation: float("inf") if violation.margin is None else violation.margin,
    )
