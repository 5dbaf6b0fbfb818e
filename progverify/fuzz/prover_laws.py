"""Soundness laws: the provers' abstractions must contain every run of the reference semantics."""

from typing import Any

import numpy as np

from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.check.plant.rounding_lemmas import check_sat_with_lemmas
from progverify.check.plant.smt_encoding import EncodingOrigin, SmtEncoding
from progverify.check.smt_solver import SatResult
from progverify.domains import intervals, smtlib
from progverify.domains.exact import (
    EXACT,
    PrecisionError,
    approximate_float,
    get_rational_bounds,
    round_down,
    round_up,
    to_exact,
)
from progverify.domains.intervals import Interval
from progverify.fuzz.oracle import Case, Disagreement, compute_reference_trace
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder, PlantObligation
from progverify.model.terms import Term

_SOLVER_TIMEOUT = 0.25
# A rational with more bits is passed to the solver as a narrow interval.
_MAX_RATIONAL_BITS = 400

# For each step, the display name and the exact value of some terms.
TermValuations = list[dict[Term, tuple[str, Any]]]


def _compute_valuations(case: Case) -> tuple[PlantObligation, TermValuations]:
    problem = case.problem
    obligation = ObligationBuilder(lower_exact(problem)).build_obligation(problem.properties[0])
    system = obligation.system
    try:
        trace = compute_reference_trace(case, EXACT, compute_rewards=False)
    except PrecisionError:
        return obligation, []
    valuations: TermValuations = []
    for step, frame in enumerate(trace.frames):
        values = {
            system.values[symbol]: (symbol.name, frame[symbol])
            for symbol in problem.displayed_symbols
        }
        valuations.append(
            {term: (name, _to_exact_number(value)) for term, (name, value) in values.items()}
        )
        valuations[-1][system.clock] = "t", to_exact(step)
        if not trace.fault or step < trace.fault[0]:
            valuations[-1][obligation.final_violation] = (
                "failure",
                to_exact(int(step in trace.violation_steps)),
            )
    if trace.fault:
        step = trace.fault[0]
        if step == len(valuations):
            choice_values = (case.start if step == 0 else {}) | case.inputs[step]
            valuations.append(
                {
                    system.values[symbol]: (symbol.name, to_exact(choice_values[symbol.name]))
                    for symbol in problem.displayed_symbols
                    if symbol.name in choice_values
                }
            )
        valuations[step][obligation.violation] = "failure", to_exact(1)
    return obligation, valuations


def _to_exact_number(value: Any) -> Any:
    return to_exact(int(value) if isinstance(value, bool) else value)


def check_smt_encoding(case: Case) -> None:
    """The SMT encoding admits the run, from its initial state and from its middle step."""
    obligation, valuations = _compute_valuations(case)
    analysis = obligation.analysis
    middle_step = len(valuations) // 2
    for origin, first_step, is_precise in (
        (EncodingOrigin.INITIAL_STATE, 0, False),
        (EncodingOrigin.ARBITRARY_STATE, middle_step, True),
        (EncodingOrigin.INPUT_WINDOW, len(valuations) - 1, False),
    ):
        if not valuations or (
            origin is EncodingOrigin.INPUT_WINDOW and not obligation.is_open_loop
        ):
            continue
        get_bounds = (
            analysis.compute_bounds_up_to
            if origin is EncodingOrigin.INITIAL_STATE
            else lambda _: analysis.invariant_bounds
        )
        encoding = SmtEncoding(obligation.system, origin, get_bounds, is_precise, _SOLVER_TIMEOUT)
        for step in range(
            0 if origin is EncodingOrigin.INPUT_WINDOW else first_step, len(valuations)
        ):
            for term, (_, value) in valuations[step].items():
                if (
                    origin is not EncodingOrigin.INPUT_WINDOW
                    or term in obligation.cone_of_influence
                ):
                    _constrain_value(encoding, encoding.encode_term(term, step - first_step), value)
            sat_result = encoding.solver.check_sat()
            if sat_result is SatResult.SAT and step == len(valuations) - 1:
                sat_result = check_sat_with_lemmas(encoding, rounds=3)
            if sat_result is SatResult.UNSAT:
                raise Disagreement(
                    f"the solver rules out step {step}, where {_format_valuation(valuations[step])}"
                )
            if sat_result is SatResult.UNKNOWN:
                break


def _constrain_value(encoding: SmtEncoding, encoded: Any, value: Any) -> None:
    if isinstance(encoded, str):
        encoding.solver.add_assertion(encoded if value == 1 else smtlib.format_not(encoded))
    else:
        low, high = get_rational_bounds(value)
        is_short = low == high and low.height_bits() < _MAX_RATIONAL_BITS
        if is_short:
            encoding.solver.assert_bounds(encoded, low, high)
        else:
            encoding.solver.assert_bounds(encoded, round_down(low), round_up(high))


def _format_valuation(valuation: dict[Term, tuple[str, Any]]) -> str:
    return ", ".join(f"{name} = {approximate_float(value)!r}" for name, value in valuation.values())


def check_reach_sets(case: Case) -> None:
    """The run is within the interval bounds, and in the reach sets of boxes around its choices."""
    obligation, valuations = _compute_valuations(case)
    for step, valuation in enumerate(valuations):
        for term, (name, value) in valuation.items():
            if not _is_within_bounds(
                value, obligation.analysis.compute_bounds_up_to(step).get_interval(term)
            ).all():
                raise Disagreement(f"`{name}` at step {step} is outside its interval bounds")
    with np.errstate(all="ignore"):
        for radius, max_forks in ((0.0, 0), (2.0**-6, 0), (2.0**-3, 16), (np.inf, 0), (np.inf, 16)):
            _check_flowpipe_containment(obligation, valuations, radius, max_forks)


def _check_flowpipe_containment(
    obligation: PlantObligation, valuations: TermValuations, radius: float, max_forks: int
) -> None:
    terms = list(dict.fromkeys(term for valuation in valuations for term in valuation))
    model = compile_reach_model(obligation, terms, is_checked=False)
    variables = list_variables(obligation, terms)
    ranges, free_indices = compute_initial_box(obligation, variables)
    reach_sets = ReachSets(model, 12, max_forks)
    for step, valuation in enumerate(valuations):
        box = ranges.copy()
        for index in free_indices:
            if (term := variables[index]) in valuation:
                point = intervals.from_point(approximate_float(valuation[term][1]))
                extent = radius if term.sort == "real" else np.floor(radius)
                neighborhood = point + intervals.OUTWARD_SIGNS * extent
                box[:, [index]] = intervals.intersect(ranges[:, [index]], neighborhood)
        if step:
            reach_sets.advance_until(step)
            reach_sets.restrict_inputs(box[:, None, model.state_count :])
        else:
            reach_sets.load_boxes(box[:, None], is_first_step=True)
        bounds, may_contain = reach_sets.observe_terms(0).bounds, np.ones(len(reach_sets), bool)
        for term, (name, value) in valuation.items():
            may_contain &= _is_within_bounds(value, bounds[:, :, terms.index(term)])
            if not may_contain.any():
                description = f"`{name}` at step {step} is {approximate_float(value)!r}"
                raise Disagreement(
                    f"{description}, outside the reach set of choices within {radius} of these"
                )


def _is_within_bounds(value: Any, bounds: Interval) -> Any:
    low, high = get_rational_bounds(value)
    return (bounds[0] <= round_down(high)) & (round_up(low) <= bounds[1])
