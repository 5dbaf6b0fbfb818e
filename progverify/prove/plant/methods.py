"""The proof methods that apply to a plant's obligation, and when each one starts.

Methods that propagate reach sets import numba, which takes longer than deciding most open loops.
So they are imported on first use.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

from progverify.check.plant.checker import PlantChecker
from progverify.domains.operators import OPERATORS, Rounding
from progverify.errors import Source
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder, PlantObligation
from progverify.prove.plant import bmc_induction, clip_abstraction, open_loop
from progverify.prove.reports import ReportStream
from progverify.typecheck.loading import assemble_spec
from progverify.typecheck.plant.problems import check_plant_problem

ProofMethod = Callable[[PlantChecker, int], ReportStream]
# Also takes a deadline, by `time.monotonic`.
BriefMethod = Callable[[PlantChecker, int, float], ReportStream]
# One SMT query nearly always decides an open loop, so the other methods start after this many
# seconds, at low priority.
OPEN_LOOP_DELAY = 0.5
# Above this step bound, an unbounded proof may be faster than a bounded one.
_RECURRENT_BOX_MIN_BOUND = 2_000
# A Lyapunov function is also for loops whose flowpipes diverge, which takes about this many steps.
_LYAPUNOV_MIN_BOUND = 30
# With more real states than this, its semidefinite programs are slow.
_FEW_STATES = 6
_NONLINEAR_OPERATORS = {"mul", "div", "square", "sqrt", "mod"} | {
    name for name, signature in OPERATORS.items() if signature.rounding is Rounding.LIBRARY
}
# Solvers seldom decide a closed loop with more weights in its matrices than this, nor does a
# recurrent box one with more states. They then start after this many seconds.
_LARGE_WEIGHT_COUNT, _LARGE_STATE_COUNT, _LARGE_SYSTEM_DELAY = 1_000, 50, 20.0

_HARD_SWITCHED_STATE_COUNT = 4


@cache
def load_engines() -> None:
    """Load the compiled kernels of the methods for closed loops. Call it before a timeout starts.

    The first call on a machine compiles them, which takes seconds.
    """
    from progverify.check.plant.polyhedra.simplex import load_simplex_kernel
    from progverify.check.plant.reachability.engine import load_kernels
    from progverify.check.plant.saturation.history import load_dual_kernel
    from progverify.prove.plant.gradient_search import GradientSearch
    from progverify.prove.plant.run_search import RunSearch

    for module in ("algebraic.methods", "flowpipe", "handover", "peak_to_peak"):
        import_module(f"{__package__}.{module}")
    load_kernels()
    load_simplex_kernel()
    load_dual_kernel()
    source = Source(
        "<warm-up>", "state x = 0\naction u\npolicy { u = x }\nproperty p: always x <= 0"
    )
    spec = assemble_spec(source, source.name, lambda _: source)
    problem = check_plant_problem(spec, spec.own_policy())
    (prop,) = problem.properties
    obligation = ObligationBuilder(lower_exact(problem)).build_obligation(prop)
    RunSearch(obligation, prop, 0, is_interpreted=True)
    GradientSearch(problem, prop, 0, 0)


def prove_bounded_flowpipe(checker: PlantChecker, seed: int) -> ReportStream:
    from progverify.prove.plant import flowpipe

    return flowpipe.prove_bounded_flowpipe(checker, seed)


def _prove_recurrent_box(checker: PlantChecker, seed: int) -> ReportStream:
    from progverify.prove.plant import flowpipe

    return flowpipe.prove_recurrent_box(checker, seed)


def _is_polyhedra_applicable(obligation: PlantObligation) -> bool:
    from progverify.prove.plant import polyhedra

    return polyhedra.is_polyhedra_applicable(obligation)


def _prove_by_template_polyhedra(checker: PlantChecker, seed: int) -> ReportStream:
    from progverify.prove.plant import polyhedra

    return polyhedra.prove_by_template_polyhedra(checker, seed)


def count_real_states(obligation: PlantObligation) -> int:
    params = obligation.system.params
    return sum(term.sort == "real" and term not in params for term in obligation.state_terms)


def is_hard_switched_loop(obligation: PlantObligation) -> bool:
    """Whether the loop suits template polyhedra, and has too many real states for most methods."""
    return (
        count_real_states(obligation) >= _HARD_SWITCHED_STATE_COUNT
        and not obligation.is_open_loop
        and _is_polyhedra_applicable(obligation)
    )


def _is_nonlinear(obligation: PlantObligation) -> bool:
    """Whether a term is outside the linear arithmetic that a solver decides at once."""
    return any(
        term.operator in _NONLINEAR_OPERATORS
        and (
            term.operator not in ("mul", "div")
            or all(item.operator != "const" for item in term.arguments)
        )
        for term in obligation.cone_of_influence
    )


def _may_terminate(obligation: PlantObligation) -> bool:
    return (
        obligation.bound is not None
        or obligation.stop_condition is not obligation.system.terms.false
    )


def _may_hand_over(obligation: PlantObligation) -> bool:
    return not obligation.is_open_loop and _may_last_long(obligation)


def _may_last_long(obligation: PlantObligation, min_bound: int = _RECURRENT_BOX_MIN_BOUND) -> bool:
    return not obligation.must_stop and (obligation.bound is None or obligation.bound > min_bound)


def get_priority_seconds(method: ProofMethod, obligation: PlantObligation) -> float:
    """The CPU seconds after which `method` seldom succeeds, or 0 if it sets its own priority."""
    if obligation.is_open_loop:
        return 0.0
    from progverify.prove.plant import handover, lyapunov, saturation

    real_count = count_real_states(obligation)
    seconds: dict[ProofMethod, float] = {
        _prove_recurrent_box: 0.4,
        handover.prove_by_handover: 0.6,
        lyapunov.prove_by_lyapunov_function: 3.0 if real_count <= _FEW_STATES else 0.3,
        saturation.prove_by_saturation_bounds: 2.0,
        _prove_by_template_polyhedra: 0.0 if real_count >= _HARD_SWITCHED_STATE_COUNT else 0.6,
    }
    return seconds.get(method, 0.0)


def list_brief_methods(obligation: PlantObligation) -> list[BriefMethod]:
    """Return methods that take about as long as starting workers would, and so run before any."""
    if obligation.is_open_loop:
        return []
    from progverify.prove.plant import flowpipe, handover, peak_to_peak, saturation

    reads_clock = obligation.system.clock in obligation.state_terms
    methods: list[tuple[BriefMethod, bool]] = [
        (flowpipe.try_bounded_flowpipe, _may_terminate(obligation)),
        (peak_to_peak.try_peak_to_peak_bound, obligation.is_invariant and not reads_clock),
        (saturation.try_saturation_bounds, obligation.is_invariant and not reads_clock),
        (handover.try_handover, _may_hand_over(obligation)),
    ]
    applicable = [method for method, is_applicable in methods if is_applicable]
    if clip_abstraction.find_band_clips(obligation.system.problem):
        # A shield is designed for the peak-to-peak bound.
        ordered = sorted(applicable, key=lambda item: item != peak_to_peak.try_peak_to_peak_bound)
        return [*(partial(clip_abstraction.try_abstraction, item) for item in ordered), *applicable]
    return applicable


def schedule_methods(obligation: PlantObligation) -> list[tuple[ProofMethod, float]]:
    """Return the methods that apply to `obligation`, each with its start delay in seconds."""
    is_open_loop_invariant = obligation.is_invariant and obligation.is_open_loop
    is_unbounded_liveness = obligation.bound is None and not obligation.is_invariant
    # The SMT encoding does not constrain the solution of a flow.
    is_discrete_time = obligation.system.flow is None
    base_delay = OPEN_LOOP_DELAY if is_open_loop_invariant else 0.0
    weight_count = sum(
        len(term.value) for term in obligation.cone_of_influence if term.operator == "dot"
    )
    is_large = weight_count > _LARGE_WEIGHT_COUNT and not is_open_loop_invariant
    solver_delay = _LARGE_SYSTEM_DELAY if is_large else base_delay
    is_switched = not obligation.is_open_loop and _is_polyhedra_applicable(obligation)
    # Solvers seldom decide a switched loop with many states, so they get low priority.
    is_hard = is_hard_switched_loop(obligation)
    if is_hard:
        solver_delay = max(solver_delay, OPEN_LOOP_DELAY)
    methods: list[tuple[ProofMethod, float, bool]] = [
        (
            bmc_induction.prove_by_single_step,
            0.0 if is_open_loop_invariant else solver_delay + 0.1,
            obligation.is_invariant,
        ),
        (
            open_loop.prove_by_branch_and_bound,
            0.05 if _is_nonlinear(obligation) else base_delay,
            is_open_loop_invariant,
        ),
        (
            prove_bounded_flowpipe,
            solver_delay if is_hard and _may_last_long(obligation) else base_delay,
            _may_terminate(obligation),
        ),
        (
            _prove_recurrent_box,
            solver_delay
            if is_hard or len(obligation.state_terms) > _LARGE_STATE_COUNT
            else base_delay,
            _may_last_long(obligation),
        ),
        (_prove_by_template_polyhedra, 0.0 if is_hard else 0.1, is_switched),
        (bmc_induction.prove_by_bmc, solver_delay + 0.2, is_discrete_time),
        (
            bmc_induction.prove_by_k_induction,
            solver_delay + 0.2,
            obligation.is_invariant and is_discrete_time,
        ),
        (
            bmc_induction.search_lasso,
            solver_delay + 0.2,
            is_unbounded_liveness and is_discrete_time,
        ),
    ]
    if not is_open_loop_invariant:
        from progverify.prove.plant.algebraic import methods as algebraic

        methods.append(
            (
                algebraic.decide_by_templates,
                (0.05 if is_unbounded_liveness or not is_discrete_time else 0.3)
                + (OPEN_LOOP_DELAY if is_hard else 0.0),
                algebraic.is_template_search_applicable(obligation),
            )
        )
    if not obligation.is_open_loop and _may_last_long(obligation, _LYAPUNOV_MIN_BOUND):
        from progverify.prove.plant import handover, lyapunov

        is_costly = obligation.bound is not None or count_real_states(obligation) > _FEW_STATES
        methods += [
            (handover.prove_by_handover, 0.0, _may_hand_over(obligation)),
            (
                lyapunov.prove_by_lyapunov_function,
                0.4 if is_costly else 0.1,
                lyapunov.is_lyapunov_applicable(obligation),
            ),
        ]
    if obligation.is_invariant and not obligation.is_open_loop:
        from progverify.prove.plant import (
            cell_fixpoint,
            invariant_polytope,
            peak_to_peak,
            saturation,
        )

        methods += [
            (peak_to_peak.prove_by_peak_to_peak_bound, 0.0, True),
            (
                saturation.prove_by_saturation_bounds,
                0.0,
                saturation.is_saturation_applicable(obligation),
            ),
            (invariant_polytope.prove_by_invariant_polytope, solver_delay, is_discrete_time),
            (
                cell_fixpoint.prove_by_cell_fixpoint,
                0.1,
                cell_fixpoint.is_cell_fixpoint_applicable(obligation),
            ),
        ]
    return [(method, delay) for method, delay, is_applicable in methods if is_applicable]
