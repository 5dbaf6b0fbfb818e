"""Polynomial invariants, rankings and recurrent sets are accepted only if they are valid."""

import pytest
from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import (
    Inequality,
    Monomial,
    PlantChoices,
    PolynomialInvariant,
    RecurrentSet,
)
from progverify.check.plant.algebraic.polynomials import list_coordinates
from progverify.check.plant.algebraic.recurrent_sets import check_recurrent_set
from progverify.domains.exact import to_exact
from tests.check.plant.plants import create_checker

ROTATION = "state x = 0\nstate v = 1\nflow 0.5 { der(x) = v; der(v) = -x }"
DECAY = "state x in [0.5, 1]\nflow 1 { der(x) = -x }"
PENDULUM = "state x = 0\nstate v = 1\nflow 1 { der(x) = v; der(v) = -sin(x) }"
COUNTDOWN = "param n in 1..\nstate k: int = n\nstep { k' = k - 1 }"
DRIFT = "state x = 0\ninput w in [-1, 1]\nstep { x' = x + w }"
BOUNCE = "state x = 0\nstate v = 2\nflow 2 { der(x) = v; der(v) = -2 }\ndone when v < 0"
SLIDING = (
    "state x = 1\nstate y = 0\n"
    "flow 4 {{ der(x) = if y < 0 then {} else {}; der(y) = if y < 0 then 1 else -1 }}"
)
CIRCLE = {"": 1, "x x": -1, "v v": -1}


def build_polynomial(checker, coefficients):
    """Each key of `coefficients` lists the factors of a monomial, such as "x x" or "cos_x"."""
    names = [str(term.value) for term in list_coordinates(checker.obligation)]
    names = [prefix + name for prefix in ("", "sin_", "cos_") for name in names]
    return tuple(
        Monomial(to_exact(value), tuple(map(names.index, key.split())))
        for key, value in coefficients.items()
    )


def build_clauses(checker, polynomials, is_strict=False):
    return tuple((Inequality(build_polynomial(checker, item), is_strict),) for item in polynomials)


def check_invariant(plant, claim, polynomials, ranking=(), is_strict=False):
    checker = create_checker(plant, claim)
    clauses = build_clauses(checker, polynomials, is_strict)
    ranks = tuple(build_polynomial(checker, rank) for rank in ranking)
    return checker.check_proof(PolynomialInvariant(clauses, ranks))


@pytest.mark.parametrize(
    ("plant", "claim", "polynomials", "ranking"),
    [
        (ROTATION, "always x <= 1", [CIRCLE], []),
        (BOUNCE, "always x <= 1", [{"": 4, "x": -4, "v v": -1}], []),
        (DECAY, "always x >= 0", [{"x": 1}], []),
        (DECAY, "eventually x < 0.125", [{"x": 1}, {"": 1, "x": -1}], [{"x": 1, "": -0.125}]),
        (PENDULUM, "always v <= 1", [{"cos_x": 2, "v v": -1, "": -1}], []),
        (COUNTDOWN, "eventually k <= 0", [], [{"k": 1}]),
        (DRIFT, "always x <= 10 for 10 steps", [{"t": 1, "x": -1}], []),
    ],
)
def test_checker_accepts_valid_invariant(plant, claim, polynomials, ranking):
    assert check_invariant(plant, claim, polynomials, ranking).is_conclusive


@pytest.mark.parametrize(
    ("plant", "claim", "polynomials", "ranking", "reason"),
    [
        (ROTATION, "always x <= 1", [CIRCLE | {"": 0.5}], [], "start outside"),
        (ROTATION, "always x <= 1", [CIRCLE | {"x x": -2}], [], "flow that leaves"),
        (ROTATION, "always x < 1", [CIRCLE], [], "that fails"),
        (PENDULUM, "always v <= 1", [{"cos_x": 3, "v v": -1, "": -2}], [], "flow that leaves"),
        # The gradient is 0 on the boundary, where the rate therefore is too.
        (ROTATION, "always x == 0", [{"x x": -1}], [], "flow that leaves"),
        # x = t^2/4 is a solution too.
        ("state x = 0\nflow 1 { der(x) = sqrt(abs(x)) }", "always x <= 0", [{"x": -1}], [], "flow"),
        # Filippov's solutions include one that slides along x = 0 while y falls.
        (
            "state x = 0\nstate y = 0\n"
            "flow 1 { der(x) = -sign(x); der(y) = if x == 0 then 0 else -1 }",
            "always y >= 0",
            [{"x": 1}, {"x": -1}, {"y": 1}],
            [],
            "flow that leaves",
        ),
        # Each step fulfils the property, but the time between the steps does not.
        (ROTATION, "always x <= 0.5 for 1 steps", [], [], "that fails"),
        # The solution escapes before the first step ends.
        (
            "state x = 1\nflow 2 { der(x) = x*x }",
            "eventually x >= 5",
            [{"x": 1, "": -1}],
            [{"": 5, "x": -1}],
            "that fails",
        ),
        (
            "state x = 0\naction u\nflow 1 { der(x) = u - x/4 }\n"
            "policy { u = if x > 0 then -1 else 1 }",
            "always x <= 0.5",
            [{"": 0.5, "x": -1}],
            [],
            "flow that leaves",
        ),
        # Both steps of this polynomial flow have x = 0, but x reaches 1 between them.
        (BOUNCE, "always x <= 0.99", [{"": 4, "x": -4, "v v": -1}], [], "that fails"),
        (DECAY, "eventually x <= 0", [{"x": 1}], [{"x": 1}], "ranking"),
        (DRIFT, "always x <= 10 for 11 steps", [{"t": 1, "x": -1}], [], "that fails"),
        (DRIFT, "always x <= 10", [{"": 10, "x": -1}], [], "step that leaves"),
        (DRIFT, "eventually x > 10 within 20 steps", [], [], "that fails"),
        (DRIFT, "always eventually x >= 0", [], [{"x": -1}], "ranking"),
        (COUNTDOWN, "eventually k <= 0", [], [], "ranking"),
        (COUNTDOWN, "eventually k > n", [], [{"k": 1}], "ranking"),
        (COUNTDOWN, "eventually k > n", [], [{"k": -1}, {"k": 1, "": 2**64}], "ranking"),
        ("state x = 1\nstep { x' = x/2 }", "eventually x <= 0", [{"x": 1}], [{"x": 1}], "ranking"),
        (DRIFT, "always x == x", [], [{"x": 1}], "no use"),
        # The policy's rounding breaks the identity.
        (
            "state x = 0.1\naction u\nstep { x' = u/3 }\npolicy { u = 3*x }",
            "always x <= 0.1",
            [{"": 0.1, "x": -1}, {"x": 1}],
            [],
            "step that leaves",
        ),
        # The reading of x overflows in the end.
        (
            "state x = 1\naction u in [0, 1]\nstep { x' = 2*x + u }\npolicy { u = x }",
            "always x >= 1",
            [{"x": 1, "": -1}],
            [],
            "that fails",
        ),
    ],
)
def test_checker_rejects_invalid_invariant(plant, claim, polynomials, ranking, reason):
    with pytest.raises(EvidenceRejectedError, match=reason):
        check_invariant(plant, claim, polynomials, ranking)


def test_sliding_solution_escapes_by_rates_outside_invariant():
    claim, polynomials = "y >= 0 at step 1", [{"y": 1}]
    assert check_invariant(SLIDING.format("x", 0), claim, polynomials).is_conclusive
    # On y = 0 the rate is x^2/2, so x escapes at time 2.
    with pytest.raises(EvidenceRejectedError, match="that fails"):
        check_invariant(SLIDING.format("x^2", 0), claim, polynomials)


def test_rank_of_sliding_solution_depends_on_rates_outside_invariant():
    arguments = "eventually x < 0", [{"y": 1}], [{"x": 1}]
    assert check_invariant(SLIDING.format(-2, -1), *arguments).is_conclusive
    with pytest.raises(EvidenceRejectedError, match="ranking"):
        check_invariant(SLIDING.format(1, -1), *arguments)


@pytest.mark.parametrize(
    "rate",
    [
        "if x >= 0 then -1 else sqrt(x)",
        "-1/max(0, sign(x) + 1)",
        "if x == 0 then -1 else -sqrt(x)/sqrt(abs(x))",
        "-1 + sqrt(x)",
    ],
)
def test_checker_rejects_flow_into_fault_outside_invariant(rate):
    with pytest.raises(EvidenceRejectedError, match="flow that leaves"):
        check_invariant(f"state x = 1\nflow 2 {{ der(x) = {rate} }}", "always x >= 0", [{"x": 1}])


@pytest.mark.parametrize("rate", ["-sqrt(x)", "-x/(1 + x)", "if x > 0 then -sqrt(x) else 0"])
def test_checker_accepts_flow_that_stops_before_fault(rate):
    plant = f"state x = 1\nflow 4 {{ der(x) = {rate} }}"
    assert check_invariant(plant, "always x >= 0", [{"x": 1}]).is_conclusive


def test_checker_rejects_unbounded_rates_that_jump():
    # Every rate is tangent to the circle, but a solution that slides along v = 0 has der(x) = 1.
    plant = (
        "state x = 0\nstate v = 1\n"
        "flow 2 { der(x) = if v == 0 then 0 else 1; der(v) = if v == 0 then 0 else -x/v }"
    )
    with pytest.raises(EvidenceRejectedError, match="flow that leaves"):
        check_invariant(plant, "always x <= 1", [CIRCLE])


def test_strict_barrier_needs_a_lipschitz_rate():
    assert check_invariant(DECAY, "always x > 0", [{"x": 1}], is_strict=True).is_conclusive
    draining = DECAY.replace("-x", "-sqrt(abs(x))")
    with pytest.raises(EvidenceRejectedError, match="flow that leaves"):
        check_invariant(draining, "always x > 0", [{"x": 1}], is_strict=True)


@pytest.mark.parametrize(
    "monomial",
    [
        Monomial(fmpq(1), (-1,)),
        Monomial(fmpq(1), (9,)),
        Monomial(fmpq(1), (0,) * 9),
        Monomial(0.5, ()),
    ],
)
def test_checker_rejects_malformed_polynomial(monomial):
    proof = PolynomialInvariant(((Inequality((monomial,)),),))
    with pytest.raises(EvidenceRejectedError, match="polynomial"):
        create_checker(ROTATION, "always x <= 1").check_proof(proof)


def test_checker_rejects_disjunction_of_flowing_inequalities():
    checker = create_checker(ROTATION, "always x <= 1")
    (first,), (second,) = build_clauses(checker, [{"x": 1}, {"v": 1}])
    with pytest.raises(EvidenceRejectedError, match="several inequalities"):
        checker.check_proof(PolynomialInvariant(((first, second),)))


def check_drift(claim, inputs, polynomials, plant=DRIFT):
    checker = create_checker(plant, claim)
    prefix = PlantChoices({}, tuple({"w": to_exact(value)} for value in inputs))
    return check_recurrent_set(checker, RecurrentSet(prefix, build_clauses(checker, polynomials)))


def test_recurrent_set_refutes_liveness_with_a_replayed_prefix():
    trace = check_drift("eventually x > 3", [1, 1, -1], [{"": 2, "x": -1}]).trace
    assert [step["x"] for step in trace.steps[:4]] == [0, 1, 2, 1]
    assert "from step 2 on" in trace.reason
    assert "`x <= 2`" in trace.reason
    assert trace.loop is None


@pytest.mark.parametrize(
    ("claim", "inputs", "polynomials", "assumption"),
    [
        ("eventually x > 30", [1], [{"": 30, "x": -1}], ""),
        ("eventually x < -30", [-1], [{"x": -1}], ""),
        ("eventually x > 3", [1, 1, -1], [{"": 1, "x": -1}], ""),
        ("eventually x > 1", [1, 1, -1, -1, -1], [{"x": -1}], ""),
        ("eventually x > 3", [-2], [{"x": -1}], ""),
        ("eventually x > 3", [], [{"x": -1}], ""),
        ("eventually x > 3", [1, -1], [{"": 1, "x": -1}], "assume w > 0 or prev(w, 8) > 0"),
        ("terminates", [-1], [{"x": -1}], "done when x < -30"),
        ("always eventually x > 3", [-1], [{"x": -1}], "done when x < -30"),
        ("eventually x > 3 almost surely", [-1], [{"x": -1}], ""),
        ("always x <= 3", [-1], [{"x": -1}], ""),
    ],
)
def test_checker_rejects_invalid_recurrent_set(claim, inputs, polynomials, assumption):
    with pytest.raises(EvidenceRejectedError):
        check_drift(claim, inputs, polynomials, f"{DRIFT}\n{assumption}")


@pytest.mark.parametrize(
    "claim",
    [
        "eventually always x <= 0",
        "eventually always x <= 0 within 3 steps",
        "always (x > 3 implies eventually x > 5)",
        "always (x > 3 implies eventually x > 5 within 2 steps)",
        "always eventually x <= 0 within 2 steps",
        "eventually (always x <= 0 for 2 steps) within 3 steps",
        "eventually x <= 0 within n steps",
        "always x <= 0 for n steps",
    ],
)
def test_recurrent_set_does_not_refute_other_temporal_properties(claim):
    with pytest.raises(EvidenceRejectedError, match="only an unbounded liveness property"):
        check_drift(claim, [-1], [], f"param n in 1..\n{DRIFT}")
