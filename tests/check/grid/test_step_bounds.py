"""Ranking functions prove step bounds at every size, and never a bound that some run exceeds."""

import math
import random
from dataclasses import replace
from functools import cache
from itertools import product

import pytest
from flint import fmpq

import progverify
from progverify import Certificate, parse_spec
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof, Monomial, PolynomialRanking, StepBoundProof
from progverify.check.grid.checker import GridChecker
from progverify.check.grid.handelman import SemialgebraicSet, get_polynomial_ring
from progverify.prove.grid.step_bounds import find_least_bound, prove_step_bounds
from progverify.prove.reports import EvidenceReport
from progverify.typecheck.grid.problems import check_grid_problem

ABSTRACTION = AbstractionProof(2, 1, 2, partition_radius=1)
MAX_STATES = 10_000
COUNTERS = """
param height = 1
param width = 1
param n in 1..
param m in 1..
state x = 0
state y = 0
perception xIsLow = x < n
perception yIsLow = y < m
perception yIsBelowX = y < x
perception yIsPositive = y > 0
action raiseX { if xIsLow { x = x + 1 } }
action raiseY { y = y + 1 }
action lowerY { y = y - 1 }
action resetY { y = 0 }
action drawY { choose y in 0..m }
"""


def format_loop(condition, body):
    return f"WHILE c( {condition} c) w( {body} w)"


def format_spec(body):
    return f"{COUNTERS}policy {{ DEF run m( {body} m) }}\n"


LINE = format_spec(format_loop("xIsLow", "raiseX"))
RECTANGLE = format_spec(format_loop("xIsLow", format_loop("yIsLow", "raiseY") + " resetY raiseX"))
TRIANGLE = format_spec(format_loop("xIsLow", format_loop("yIsBelowX", "raiseY") + " resetY raiseX"))
RANDOM_ROWS = format_spec(
    format_loop("xIsLow", f"drawY {format_loop('yIsPositive', 'lowerY')} raiseX")
)
IDLE = format_spec(f"{format_loop('xIsLow', 'raiseX')} {format_loop('yIsLow', '')}")


def build_checker(spec_text, claim):
    spec = parse_spec(f"{spec_text}\nproperty p: {claim}")
    problem = check_grid_problem(spec, spec.own_policy())
    return GridChecker(problem, problem.properties[-1])


def find_proof(checker):
    reports = prove_step_bounds(checker, ABSTRACTION, MAX_STATES)
    return next((x.checked.evidence for x in reports if isinstance(x, EvidenceReport)), None)


@pytest.mark.parametrize(
    ("spec_text", "true_claim", "false_claim"),
    [
        (LINE, "always t <= n", "always t < n"),
        (LINE, "always n + 1 > t", "always n - 1 >= t"),
        (LINE, "always 0 <= t <= n", "always 1 <= t <= n"),
        (LINE, "always 2*t + 1 <= 2*n + 1", "always 2*t + 1 <= 2*n"),
        (LINE, "always x <= n and t <= n", "always x < n and t <= n"),
        (LINE, "always t <= n and t <= n*m", "always t <= n and t <= m"),
        (LINE, "always t <= max(n, m)", "always t <= min(n, m)"),
        (LINE, "always t <= floor((2*n + 1) / 2)", "always t <= floor((2*n - 1) / 2)"),
        (LINE, "eventually x == n and t <= n", "eventually x == n and t < n"),
        (LINE, "eventually x == n within n steps", "eventually x > n within n steps"),
        (LINE, "x < n until x == n within n steps", "x < 3 until x == n within n steps"),
        (LINE, "eventually x == n or x == 2 within 2 steps", "eventually x == n within 9 steps"),
        (LINE + "param k in 1..2", "always t <= k*n", "always t <= (3 - 2*k)*n"),
        (LINE + "def is_early() = t <= n", "always is_early()", "always not is_early()"),
        (IDLE, "always t <= n", "eventually y == m within n steps"),
        (RECTANGLE, "always t <= n*m + 2*n", "always t <= n*m + 2*n - 1"),
        (RECTANGLE, "eventually x == n within n*(m + 2) steps", "always t <= n*n + 2*n"),
        (TRIANGLE, "always 2*t <= n^2 + 3*n", "always 2*t <= n^2 + 3*n - 1"),
        (RANDOM_ROWS, "always t <= n*m + 2*n", "always t <= n*m + n + 1"),
    ],
)
def test_ranking_function_proves_tight_bound_and_no_false_one(spec_text, true_claim, false_claim):
    proof = find_proof(build_checker(spec_text, true_claim))
    assert proof is not None
    false_checker = build_checker(spec_text, false_claim)
    assert find_proof(false_checker) is None
    with pytest.raises(EvidenceRejectedError):
        false_checker.check_proof(proof)
    assert any(
        false_checker.find_counterexample({"n": n, "m": m, "k": 2})
        for n, m in product((1, 2, 10), repeat=2)
    )


@pytest.mark.parametrize(
    "claim",
    [
        "always t >= n",
        "always t != n",
        "always 0 <= t == x",
        "always t <= n != 0",
        "always n*t <= m",
        "always t*t <= n",
        "always t <= x",
        "always t <= m / n",
        "always t <= n^5",
        "always max(t, m) <= n",
        "always t <= n or x == 0",
        "always x <= n for n steps",
        "always t <= n for 0 steps",
        "always eventually t <= n",
        "eventually always t <= n",
        "reachable t <= n",
        "x == n at step n",
        "eventually x == n and t <= n within mod(n, 2) steps",
    ],
)
def test_other_uses_of_step_number_are_not_step_bounds(claim):
    assert build_checker(LINE, claim).step_bounds == []


@pytest.mark.parametrize(
    ("spec_text", "expected"),
    [
        (LINE, "n"),
        (RECTANGLE, "n*m + 2*n"),
        (TRIANGLE, "floor((n^2 + 3*n) / 2)"),
        (format_spec(format_loop("xIsLow", "resetY")), None),
    ],
)
def test_least_bound_is_worst_case(spec_text, expected):
    checker = build_checker(spec_text, "always true")
    assert find_least_bound(checker, ABSTRACTION, MAX_STATES) == expected


def test_least_bound_of_random_program_holds_at_small_sizes():
    rng = random.Random(0)

    def generate_block(depth):
        statements = [rng.choice(["raiseX", "raiseY", "lowerY", "resetY", "drawY"])]
        if depth:
            condition, action = rng.choice(
                [("xIsLow", "raiseX"), ("yIsLow", "raiseY"), ("yIsPositive", "lowerY")]
            )
            statements.append(format_loop(condition, f"{generate_block(depth - 1)} {action}"))
            rng.shuffle(statements)
        return " ".join(statements)

    bound_count = 0
    for _ in range(16):
        spec_text = format_spec(generate_block(rng.randint(1, 2)))
        bound = find_least_bound(build_checker(spec_text, "always true"), ABSTRACTION, MAX_STATES)
        if bound is not None:
            bound_count += 1
            checker = build_checker(spec_text, f"always t <= {bound}")
            assert find_proof(checker), spec_text
            for n, m in product((1, 2, 7), repeat=2):
                assert checker.find_counterexample({"n": n, "m": m}) is None, spec_text
    assert bound_count >= 5


@cache
def build_rectangle_proof():
    checker = build_checker(RECTANGLE, "always t <= n*m + 2*n")
    return checker, find_proof(checker)


def replace_monomials(polynomials, **changes):
    return tuple(tuple(replace(item, **changes) for item in items) for items in polynomials)


@pytest.mark.parametrize(
    "spoil_ranking",
    [
        lambda r: PolynomialRanking((), (), r.certificates),
        lambda r: replace(r, cut_points=r.cut_points[1:]),
        lambda r: replace(r, cut_points=r.cut_points[::-1]),
        lambda r: replace(r, cut_points=(-1, *r.cut_points[1:])),
        lambda r: replace(r, cut_points=(10**6, *r.cut_points[1:])),
        lambda r: replace(r, potentials=((),) * len(r.potentials)),
        lambda r: replace(r, potentials=replace_monomials(r.potentials, factors=(99,))),
        lambda r: replace(r, potentials=replace_monomials(r.potentials, factors=(0,) * 9)),
        lambda r: replace(r, certificates=r.certificates[:-1]),
        lambda r: replace(r, certificates=(*r.certificates, ())),
        lambda r: replace(r, certificates=replace_monomials(r.certificates, coefficient=fmpq(7))),
        lambda r: replace(r, certificates=replace_monomials(r.certificates, factors=(-1,))),
    ],
)
def test_checker_rejects_spoiled_ranking(spoil_ranking):
    checker, proof = build_rectangle_proof()
    with pytest.raises(EvidenceRejectedError):
        checker.check_proof(replace(proof, rankings=(spoil_ranking(proof.rankings[0]),)))


def test_checker_rejects_proof_with_no_ranking():
    checker, _ = build_rectangle_proof()
    with pytest.raises(EvidenceRejectedError, match="needs one ranking function"):
        checker.check_proof(StepBoundProof(ABSTRACTION, ()))


def test_handelman_certificate_needs_nonnegative_coefficients():
    ring = get_polynomial_ring(2)
    x, y = ring.gens()
    domain = SemialgebraicSet(ring, [x - y - 1], [y])
    assert domain.is_nonnegative(x * y - y, (Monomial(fmpq(1), (0, 0)),))
    assert not domain.is_nonnegative(y - x * y, (Monomial(fmpq(-1), (0, 0)),))


def test_certificate_of_step_bound_is_rechecked():
    claims = "property p: always t <= n*m + 2*n\nproperty q: always t <= n*m + n + 5"
    proved, refuted = progverify.verify(parse_spec(RECTANGLE + claims))
    assert (proved.verdict, proved.method) == ("proved", "ranking function")
    assert refuted.verdict == "refuted"
    text = proved.certificate.to_json()
    assert progverify.recheck(Certificate.from_json(text)).verdict == "holds"
    spoiled = Certificate.from_json(text.replace('"coefficient": "2"', '"coefficient": "1"', 1))
    assert not progverify.recheck(spoiled)


def test_maximum_steps_query_proves_polynomial_bound():
    (result,) = progverify.verify(parse_spec(RECTANGLE + "query q: maximum steps until x == n"))
    assert (result.verdict, result.upper) == ("proved", math.inf)
    assert result.scope.startswith("every run takes at most n*m + 2*n:")
    assert "within n*m + 2*n steps" in progverify.recheck(result.certificate).claim
