"""Template polyhedra: the linear programs, the abstraction, the checker and the search."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PolyhedraProof, PolyhedraTemplate, Polyhedron
from progverify.check.plant.polyhedra.pieces import PiecewiseAbstraction, list_coordinate_terms
from progverify.check.plant.polyhedra.simplex import LinearPrograms, create_axis_normals, is_empty
from progverify.jit.uncompiled import disable_compilation
from progverify.prove.plant.polyhedra import is_polyhedra_applicable, prove_by_template_polyhedra
from progverify.prove.reports import EvidenceReport
from tests.check.plant.plants import create_checker

# x reaches 1.25 at step 1, and never exceeds it.
RELAY = """
state x in [-1, 1]
input w in [-0.125, 0.125]
action u
step { x' = 0.5*x + u + w }
policy { u = if x > 0 then -1.125 else 1.125 }
"""
RELAY_TEMPLATE = PolyhedraTemplate(((-2.0, 2.0),), ((),), 0, 1)
RELAY_PROOF = PolyhedraProof(RELAY_TEMPLATE, 0, (Polyhedron((0,), (0.63, 0.63)),))
# An unstable plant under a controller with two switching lines.
PENDULUM = """
state x in [-0.1, 0.1]
state v in [-0.1, 0.1]
action u
step { x' = x + 0.1*v; v' = v + 0.1*(sin(x) + u) }
policy { u = if (if abs(x) > 0.05 then 2*x + v else x + v) > 0 then -1 else 1 }
"""
SIGN_PENDULUM = PENDULUM.partition("policy")[0] + "policy { u = -sign(2*x + v) }"
THERMOSTAT = """
state x in [0, 1]
action u
step { x' = 0.9*x + u }
policy {
  memory is_on = true
  u = if is_on then 0.3 else 0
  is_on' = x < (if is_on then 2 else 1)
}
"""


def find_proof(plant, claim):
    checker = create_checker(plant, claim)
    assert is_polyhedra_applicable(checker.obligation)
    *_, report = prove_by_template_polyhedra(checker, 0)
    assert isinstance(report, EvidenceReport)
    return report.checked.evidence


def test_linear_programs_match_highs_after_offsets_change():
    rng = np.random.default_rng(0)
    normals = np.vstack([create_axis_normals(3), rng.uniform(-1, 1, (20, 3))])
    objectives, empty_count = rng.normal(size=(4, 3)), 0
    programs = LinearPrograms(normals, objectives, np.ones(4))
    for _ in range(12):
        offsets = np.append(np.ones(6), rng.uniform(-0.15, 1, 20))
        maxima = programs.raise_maxima(offsets, np.full(4, -np.inf))
        solutions = [linprog(-row, normals, offsets, bounds=(-1, 1)) for row in objectives]
        assert (maxima is None) == (not solutions[0].success)
        if maxima is None:
            empty_count += 1
        else:
            assert maxima == pytest.approx([1 - solution.fun for solution in solutions], abs=1e-5)
    assert 0 < empty_count < 12


def test_linear_programs_keep_point_that_is_feasible_only_in_exact_arithmetic():
    rng = np.random.default_rng(0)
    to_exact = np.vectorize(Fraction)
    for _ in range(100):
        point, objectives = to_exact(rng.uniform(-1, 1, 3)), rng.normal(size=(4, 3))
        normals = np.vstack([create_axis_normals(3), rng.uniform(-1, 1, (6, 3))])
        offsets = np.nextafter((to_exact(normals) @ point).astype(float), np.inf)
        programs = LinearPrograms(normals, objectives, np.zeros(4))
        maxima = programs.raise_maxima(offsets, np.full(4, -np.inf))
        assert (to_exact(maxima) >= to_exact(objectives) @ point).all()
        assert not is_empty(normals, offsets)


def step_reference(state, w):
    x, y, n, is_set = (state[name] for name in ("x", "y", "n", "is_set"))
    return {
        "x": max(x, y) - abs(y - w) + (0.5 if is_set else 0.2 * np.sin(x) * y),
        "y": min(x + w, 0.25) + (y if n == 1 else -np.sign(x)),
        "n": n + 1 if n < 2 else 0,
        "is_set": x + w <= y,
    }


def test_pieces_contain_sampled_steps():
    plant = """
        state x in [-1, 1]
        state y in [-1, 1]
        state n: int in [0, 2]
        state is_set: bool = false
        input w in [-0.125, 0.125]
        step {
          x' = max(x, y) - abs(y - w) + (if is_set then 0.5 else 0.2*sin(x)*y)
          y' = min(x + w, 0.25) + (if n == 1 then y else -sign(x))
          n' = if n < 2 then n + 1 else 0
          is_set' = x + w <= y
        }"""
    obligation = create_checker(plant, "always abs(x + y) <= 1").obligation
    names = [term.value for term in list_coordinate_terms(obligation)]
    box = {"x": (-1.0, 1.5), "y": (-1.25, 1.0), "n": (-1.0, 4.0), "is_set": (-0.5, 2.0)}
    abstraction = PiecewiseAbstraction(obligation, tuple(map(box.get, names)))

    def to_coordinates(state):
        return (np.array([state[name] for name in names]) - abstraction.center) / abstraction.radius

    def contains(region, point):
        return (region.normals @ point <= region.offsets + 1e-14).all()

    rng = np.random.default_rng(0)
    for _ in range(300):
        # Multiples of 1/8 often lie on a guard.
        x, y = rng.integers(-8, 9, 2) / 8
        state = {"x": x, "y": y, "n": rng.integers(3), "is_set": rng.integers(2)}
        before = to_coordinates(state)
        after = to_coordinates(step_reference(state, rng.integers(-1, 2) / 8))
        steps = [piece.step for piece in abstraction.pieces if contains(piece.region, before)]
        assert any(
            (abs(after - step.matrix @ before - step.shift) <= abs(step.noise).sum(1) + 1e-14).all()
            for step in steps
        )
        is_unsafe = any(
            contains(region, before) for region in abstraction.get_unsafe_regions(False)
        )
        assert is_unsafe == (abs(x + y) >= 1)


def test_checker_accepts_invariant_with_and_without_compilation():
    create_checker(RELAY, "always x <= 1.27").check_proof(RELAY_PROOF)
    with disable_compilation():
        create_checker(RELAY, "always x <= 1.27").check_proof(RELAY_PROOF)


@pytest.mark.parametrize(
    "proof",
    [
        RELAY_PROOF,
        replace(RELAY_PROOF, step_count=2),
        *(PolyhedraProof(RELAY_TEMPLATE, count) for count in (-1, 0, 1, 2, 9)),
    ],
)
@pytest.mark.parametrize(
    "claim",
    [
        "always x < 1.25",
        "always x < 1.25 for 1 steps",
        "x < 1.25 at step 1",
        "eventually x > 1.2",
        "eventually x > 1.2 within 3 steps",
        "always eventually x > 1.2",
    ],
)
def test_checker_rejects_polyhedra_for_false_property(claim, proof):
    with pytest.raises(EvidenceRejectedError):
        create_checker(RELAY, claim).check_proof(proof)


@pytest.mark.parametrize(
    ("polyhedron", "changes", "reason"),
    [
        (((0,), (0.62, 0.63)), {}, "inductive"),
        (((0,), (0.4, 0.63)), {}, "at step 0"),
        (((1,), (0.63, 0.63)), {}, "at step 0"),
        (((0,), (1.01, 0.63)), {}, "within the box"),
        (((0,), (0.63, np.nan)), {}, "offset for each normal"),
        (((0,), (0.63,)), {}, "offset for each normal"),
        (((), (0.63, 0.63)), {}, "offset for each normal"),
        (((0,), (0.63, 0.63)), {"history_length": 1}, "inductive"),
        (((0,), (0.63, 0.63)), {"frames": ()}, "number of frames"),
        (((0,), (0.63, 0.63, 1.0)), {"frames": (((np.inf,),),)}, "not in"),
        (((0,), (0.63, 0.63, 1.0)), {"frames": (((1.0, 1.0),),)}, "entries each"),
        (((0,), (0.63, 0.63)), {"box": ((2.0, -2.0),)}, "finite interval"),
        (((0,), (0.63, 0.63)), {"box": ((-np.inf, 2.0),)}, "finite interval"),
        (((0,), (0.63, 0.63)), {"box": ()}, "finite interval"),
    ],
)
def test_checker_rejects_spoiled_invariant(polyhedron, changes, reason):
    proof = PolyhedraProof(replace(RELAY_TEMPLATE, **changes), 0, (Polyhedron(*polyhedron),))
    with pytest.raises(EvidenceRejectedError, match=reason):
        create_checker(RELAY, "always x <= 3").check_proof(proof)


@pytest.mark.parametrize(
    ("plant", "claim", "false_claim"),
    [
        (PENDULUM, "always abs(x) <= 0.2", "always abs(x) <= 0.11"),
        (PENDULUM, "abs(x) <= 0.07 at step 20", "abs(x) <= 0.02 at step 20"),
        (PENDULUM, "eventually abs(x) < 0.07", "eventually abs(x) < 0.0001"),
        (SIGN_PENDULUM, "always abs(x) <= 0.2", "always abs(x) <= 0.11"),
        (THERMOSTAT, "always x <= 2.2", "always x <= 2.15"),
    ],
)
def test_search_finds_proof_that_false_claim_rejects(plant, claim, false_claim, monkeypatch):
    monkeypatch.setattr("progverify.prove.plant.polyhedra.lower_priority", lambda: None)
    proof = find_proof(plant, claim)
    with pytest.raises(EvidenceRejectedError):
        create_checker(plant, false_claim).check_proof(proof)
