"""A law catches each fault that is injected into the reachability kernels."""

from random import Random

import pytest

from progverify import fuzz
from progverify.check.plant.reachability import (
    bounds,
    elementary,
    forms,
    interpreter,
    operations,
    order_reduction,
    products,
    relaxations,
    transitions,
    validated_ode,
    zonotopes,
)
from progverify.fuzz.laws import REACHABILITY_CHECKS
from progverify.jit.uncompiled import disable_compilation
from tests.fuzz.mutation import mutate_function

MAX_CASES = 5_000
# A fault is a module, a constant and its value; or a function, a fragment and its replacement.
FAULTS = {
    "bounds": {
        "no outward rounding": (bounds.round_up, "return value + (", "return value + 0 * ("),
        "sum rounded to nearest": (bounds._add_upward, "error <= 0", "True"),
        "product assumed exact": (bounds._multiply_endpoints, "is_rounded | (", "True | ("),
        "quotient assumed exact": (bounds.divide, " & (quotient * y == x)", " | True"),
        "root assumed exact": (bounds._enclose_root, "is_rounded | (", "True | ("),
        "no series error": (elementary, "_SERIES_ERROR", 0.0),
        "no argument reduction error": (elementary, "_REDUCTION_ERROR", 0.0),
        "exp series truncated": (elementary, "_EXP_SERIES", elementary._EXP_SERIES[5:]),
        "sin series truncated": (elementary, "_SIN_SERIES", elementary._SIN_SERIES[3:]),
        "cos series truncated": (elementary, "_COS_SERIES", elementary._COS_SERIES[4:]),
        "atan series truncated": (elementary, "_ATAN_SERIES", elementary._ATAN_SERIES[7:]),
        "maximum of sin missed": (elementary._enclose_sinusoid, "high = 1.0", "pass"),
        "pole of tan missed": (elementary.enclose_tan, "return UNBOUNDED", "pass"),
    },
    "forms": {
        "no rounding error": (forms, "ROUNDING_ERROR", 0.0),
        "no policy rounding": (operations.round_result, "magnitude * 2.0**-53", "0"),
        "promoted error halved": (forms.promote_error, "] = a.error", "] = a.error / 2"),
        "product without remainder": (relaxations.multiply_forms, "a_extent * b_extent", "0.0"),
        "product without shift": (relaxations.multiply_forms, "diagonal / 2,", "0.0,"),
        "square remainder halved": (relaxations.square_form, "extent / 2", "extent / 4"),
        "smooth without chord deviation": (relaxations.relax_smooth, "/ 8 *", "* 0 *"),
        "smooth with wrong curvature": (relaxations._enclose_curvature, "bounds.negate(y)", "y"),
        "extremum remainder halved": (relaxations.relax_extremum, "k) / 2\n", "k) / 4\n"),
        "heaviside too steep": (relaxations.relax_heaviside, "1 / magnitude", "2 / magnitude"),
        "conditional without ramp": (relaxations.relax_conditional, "b, slope, ramp", "b, 0, b"),
        "conditional without jump": (relaxations.relax_conditional, "1.0, jump", "0.0, jump"),
        "margin not negated": (
            interpreter._evaluate_boolean,
            "relaxations.negate_form(arena, ",
            "(",
        ),
        "floor centered": (operations._apply_discontinuous, "(-0.5, 0.5)", "(0.0, 0.5)"),
        "round remainder halved": (operations._apply_discontinuous, "(0.0, 0.5)", "(0.0, 0.25)"),
        "float32 error halved": (operations._apply_discontinuous, "2.0**-24", "2.0**-25"),
        "mod without quotient": (operations._apply_mod, "a, -quotient, b", "a, 0.0, b"),
    },
    "networks": {
        "matrix without rounding": (
            products.multiply_matrix,
            "magnitude * relative_error + UNDERFLOW_ERROR\n        set",
            "0.0\n        set",
        ),
        "matrix bound rounded to nearest": (
            products.multiply_matrix,
            "high += high_magnitude *",
            "high += 0 *",
        ),
        "matrix without operand errors": (products.multiply_matrix, "not is_promoted", "False"),
        "matrix without later columns": (
            products._sum_coefficients,
            "operand.width > width",
            "width == 0",
        ),
        "matrix with unsigned errors": (
            products.multiply_matrix,
            "] = weight *",
            "] = abs(weight) *",
        ),
    },
    "zonotopes": {
        "absorption without growth": (order_reduction._absorb_vector, "+= abs(multiple)", "+= 0"),
        "absorption with signed growth": (
            order_reduction._absorb_vector,
            "abs(multiple)",
            "multiple",
        ),
        "absorption without remainder": (
            order_reduction.reduce_generators,
            "+= abs(scratch[_VECTOR, row])",
            "+= 0",
        ),
        "aligned generator dropped": (
            order_reduction.reduce_generators,
            "+= abs(coefficient)",
            "+= 0",
        ),
        "narrowing to a point": (
            zonotopes.narrow_rows,
            "(narrowed)",
            "((narrowed[0], narrowed[0]))",
        ),
        "equal integers lost": (transitions._fork_branch, "is_strict and flags", "flags"),
        "fork outcomes swapped": (
            transitions._fork_branch,
            "atom if outcome else ~atom",
            "~atom if outcome else atom",
        ),
    },
    "flows": {
        "no Taylor remainder": (
            validated_ode._take_substep,
            "get_bounds(intervals[REMAINDER], row)",
            "0.0, 0.0",
        ),
        "no chord deviation": (validated_ode._take_substep, "(-0.25, 0.0)", "(0.0, 0.0)"),
        "Picard check skipped": (validated_ode._find_picard_box, "if is_inside:", "if True:"),
        "only the first substep checked": (
            transitions._may_violate,
            "index >= counters[SLICE_COUNT]",
            "True",
        ),
    },
    "flowpipes": {
        "fork loses a branch": (transitions._fork_branch, "range(2)", "range(1)"),
        "last set skipped": (
            transitions.advance_sets,
            "range(counters[SET_COUNT])",
            "range(max(counters[SET_COUNT] - 1, 1))",
        ),
    },
}
# The search for a failing case starts at this seed, which saves time. Any seed would do.
FIRST_SEEDS = {
    "quotient assumed exact": 82,
    "root assumed exact": 182,
    "no series error": 544,
    "no argument reduction error": 129,
    "exp series truncated": 56,
    "sin series truncated": 56,
    "cos series truncated": 58,
    "atan series truncated": 120,
    "maximum of sin missed": 101,
    "pole of tan missed": 27,
    "no rounding error": 68,
    "product without shift": 44,
    "extremum remainder halved": 28,
    "conditional without ramp": 118,
    "round remainder halved": 39,
    "float32 error halved": 76,
    "mod without quotient": 158,
    "matrix bound rounded to nearest": 42,
    "matrix without later columns": 61,
    "margin not negated": 39,
    "no Taylor remainder": 2,
    "no chord deviation": 2,
    "Picard check skipped": 2,
    "only the first substep checked": 519,
    "fork loses a branch": 5,
    "last set skipped": 22,
}


def inject_fault(monkeypatch, owner, original, mutated):
    if hasattr(owner, "py_func"):
        code = mutate_function(owner.py_func, original, mutated).py_func.__code__
        monkeypatch.setattr(owner.py_func, "__code__", code)
    else:
        monkeypatch.setattr(owner, original, mutated)


def find_failing_seed(law_name, first_seed):
    sample_case, check_case = REACHABILITY_CHECKS[law_name]
    for seed in range(first_seed, first_seed + MAX_CASES):
        try:
            check_case(sample_case(Random(seed)))
        except fuzz.Disagreement:
            return seed
    return None


@pytest.mark.parametrize(
    ("law_name", "name"), [(law_name, name) for law_name in FAULTS for name in FAULTS[law_name]]
)
def test_law_fails_only_with_injected_fault(law_name, name):
    # Nothing is compiled while the fault is present, so it cannot reach the cache.
    with disable_compilation(), pytest.MonkeyPatch.context() as monkeypatch:
        inject_fault(monkeypatch, *FAULTS[law_name][name])
        seed = find_failing_seed(law_name, FIRST_SEEDS.get(name, 0))
    assert seed is not None
    fuzz.LAWS[law_name].test(REACHABILITY_CHECKS[law_name][0](Random(seed)))


def test_kernel_law_fails_if_source_differs_from_compiled_code(monkeypatch):
    law, case = fuzz.LAWS["kernel"], REACHABILITY_CHECKS["flowpipes"][0](Random(1))
    law.test(case)
    monkeypatch.setattr(forms, "ROUNDING_ERROR", 2 * forms.ROUNDING_ERROR)
    with pytest.raises(fuzz.Disagreement, match="plain Python"):
        law.test(case)
