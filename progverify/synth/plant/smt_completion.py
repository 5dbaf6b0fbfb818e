"""The SMT synthesis step of CEGIS: Z3 finds hole values that satisfy every counterexample."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.check.plant.unrealizability import HoleConstraints, check_unrealizability
from progverify.check.smt_solver import SatResult, SmtSolver
from progverify.check.unrealizability import Unrealizability
from progverify.domains.exact import approximate_float, to_exact
from progverify.domains.smtlib import SmtLinearTerm, format_and, make_constant
from progverify.synth.plant.sketch import parameterize_holes
from progverify.transforms.holes import ControllerTree, assign_hole_values
from progverify.typecheck.loading import Spec

_BISECTION_STEPS = 10


def _find_hole_value(solver: SmtSolver, hole: SmtLinearTerm, condition: str) -> Any:
    solver.commands += ["(push)", f"(assert {condition})"]
    value = solver.get_numeric_values([hole])[0] if solver.check_sat() is SatResult.SAT else None
    solver.commands.append("(pop)")
    return value


def _find_feasible_bound(
    solver: SmtSolver, hole: SmtLinearTerm, feasible_value: Any, direction: int
) -> Any:
    """Bisect for the extreme feasible value of `hole` in `direction`, which is -1 or 1.

    The search is limited to a few times the magnitude of `feasible_value`.
    """
    max_distance = abs(feasible_value) * 4 + 4

    def is_feasible(distance: Any) -> bool:
        condition = solver.format_relation(
            "<=",
            make_constant(distance),
            (hole - make_constant(feasible_value)).scale_by(direction),
        )
        return _find_hole_value(solver, hole, condition) is not None

    scales = [max_distance / 16**exponent for exponent in range(12)]
    low = next((distance for distance in scales if is_feasible(distance)), to_exact(0))
    high = min(16 * low, max_distance)
    for _ in range(_BISECTION_STEPS if low != high else 0):
        midpoint = (low + high) / 2
        low, high = (midpoint, high) if is_feasible(midpoint) else (low, midpoint)
    return feasible_value + direction * low


def _assign_hole_value(solver: SmtSolver, hole: SmtLinearTerm) -> float | None:
    """Constrain `hole` to a value with few digits near the middle of its feasible range."""
    is_in_unit_range = format_and(
        solver.format_relation("<=", side, make_constant(1)) for side in (hole, -hole)
    )
    feasible_value = _find_hole_value(solver, hole, is_in_unit_range)
    if (
        feasible_value is None
        and (feasible_value := _find_hole_value(solver, hole, "true")) is None
    ):
        return None
    low, high = (
        approximate_float(_find_feasible_bound(solver, hole, feasible_value, side))
        for side in (-1, 1)
    )
    midpoint = low / 2 + high / 2
    rounded_values = [0.0, *(float(f"{midpoint:.{digits}g}") for digits in range(1, 18))]
    for value in (
        *(value for value in rounded_values if abs(value - midpoint) <= (high - low) / 4),
        approximate_float(feasible_value),
    ):
        equality = solver.format_relation("=", hole, make_constant(value))
        if _find_hole_value(solver, hole, equality) is not None:
            solver.add_assertion(equality)
            return value
    return approximate_float(feasible_value)


def solve_completion(
    spec: Spec, sketch: ControllerTree, counterexamples: Sequence[tuple[int, PlantChoices]]
) -> ControllerTree | Unrealizability | None:
    """Return a completion, evidence that none exists, or None if the solver finds neither.

    Each of `counterexamples` is a property index and the choices of a run.
    """
    problem, holes = parameterize_holes(spec, sketch)
    constraints = HoleConstraints(problem)
    for property_index, choices in counterexamples:
        with suppress(EvidenceRejectedError):
            constraints.add_run_constraint(problem.properties[property_index], choices)
    with suppress(EvidenceRejectedError):
        return check_unrealizability(constraints)
    values = [
        _assign_hole_value(constraints.solver, constraints.hole_variables[hole_range.symbol.name])
        for hole_range in holes
    ]
    return None if None in values else assign_hole_values(sketch, values)  # type: ignore[arg-type]
