"""The law that the explicit-state engine agrees with the enumeration of a finite plant's runs.

The oracle steps the reference semantics. It takes the real input `u` at the multiples of 1/8, and
no case distinguishes two values that are strictly between adjacent multiples of 1/4.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from random import Random
from typing import Any

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.obligations import ObligationKind
from progverify.check.plant.checker import PlantChecker
from progverify.check.value_conversion import from_number
from progverify.domains.exact import ZERO, approximate_float
from progverify.files import make_source
from progverify.fuzz.oracle import Disagreement
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.probabilities.scoring import compute_exact_score
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.run import PlantRun
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Choice, Expr, PlantProblem
from progverify.syntax.typed_logic import TRUE
from progverify.typecheck.loading import build_spec
from progverify.typecheck.plant.problems import check_plant_problem

_MAX_STATES = 100_000
_TOLERANCE = 1e-9
_TESTS_OF_U = (
    *("u < 0.25", "u <= 0.5", "u == 0.75", "u > 0", "u != 1", "4*u > x", "1 - 2*u < 0.5"),
    *("abs(u - 0.5) >= 0.25", "floor(4*u) == x", "round(2*u) == 1", "prev(u) >= 0.5"),
    *("min(u, 0.5)*x < 0.75*x", "-u/2 <= -0.25"),
)


@dataclass(frozen=True)
class FiniteCase:
    """A closed loop with no property, two of its conditions, and a bounded property of it."""

    plant: str
    conditions: tuple[str, str]
    claim: str

    def __str__(self) -> str:
        return f"{self.plant}\nproperty p: {self.claim}\n"


@dataclass(frozen=True)
class _Generator:
    rng: Random
    numbers: tuple[str, ...]
    tests: tuple[str, ...]

    def sample_number(self, depth: int) -> str:
        rng = self.rng
        if depth == 0:
            return rng.choice([*self.numbers, "1", "2"])
        a, b = (self.sample_number(rng.randrange(depth)) for _ in range(2))
        if rng.random() < 0.03:
            return rng.choice([f"floor({a} / {b})", f"mod({a}, {b})"]) if b not in "12" else a
        forms = [f"({a} {operator} {b})" for operator in "++-*"]
        forms += [f"max({a}, {b})", f"abs({a})", f"mod({a}, -3)", f"floor({a} / 2)"]
        forms += [f"round(0.3*{a})", f"sign({a})"]
        forms += [f"(if {self.sample_condition(depth - 1)} then {a} else {b})"] * 5
        return rng.choice(forms)

    def sample_condition(self, depth: int) -> str:
        rng = self.rng
        if depth > 0 and rng.random() < 0.5:
            a, b = (self.sample_condition(depth - 1) for _ in range(2))
            return rng.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a} or {b})"])
        if rng.random() < 0.45:
            return rng.choice(self.tests)
        relation = rng.choice(["<", "<=", "==", "!="])
        return f"{self.sample_number(depth)} {relation} {self.sample_number(0)}"


def sample_finite_case(rng: Random) -> FiniteCase:
    tests_of_u = tuple(rng.sample(_TESTS_OF_U, 2))
    inner = _Generator(rng, ("x", "x", "prev(x)"), ("on", "y < 0.75"))
    noisy = _Generator(rng, (*inner.numbers, "d"), (*inner.tests, *tests_of_u))
    policy = rng.choice([inner, inner, noisy])
    clock_tests = ("t < 2", "mod(t, 2) == 0")
    plant = _Generator(rng, (*noisy.numbers, "a", "a", "k"), (*noisy.tests, *clock_tests))
    observer = rng.choice([inner, inner, plant])
    bound, increment = rng.randint(0, 3), rng.choice([1, 1, 0.5])
    lines = [
        rng.choice(["param k = 2", "param k: int in [1, 2]"]),
        rng.choice(["state x: int = 1", "state x: int in [0, 2]", "state x: int = k"]),
        "state y = 0 state on = false input u in [0, 1] input d: int in [-1, 1]",
        rng.choice(["", "", "", "assume d != prev(d) or d == 0", "assume d*k < 2"]),
        rng.choice(["", "", "assume initially x + k != 2"]),
        "action a: int in [-1, 2]",
        f"policy {{ memory m = 0\n a = {policy.sample_number(2)} + round(m)",
        f" m' = if {policy.sample_condition(0)} then 1 else 0 }}",
        f"step {{ x' = mod(x + d + {plant.sample_number(2)}, 4)",
        f" y' = if {plant.sample_condition(0)} then min(y + {increment}, 1) else 0",
        f" on' = {plant.sample_condition(1)} }}",
        f"reward 0.1*x' + {plant.sample_number(1)} horizon {bound + 1}",
        rng.choice(
            ["", "done when x == 3", f"done when x == 3 and {observer.sample_condition(0)}"]
        ),
    ]
    hold, goal = (
        f"(x != 2 or {observer.sample_condition(1)})",
        f"(x == 0 and {observer.sample_condition(1)})",
    )
    claim = rng.choice(
        [
            f"always {hold} for {bound} steps",
            f"eventually {goal} within {bound} steps",
            f"{hold} until {goal} within {bound} steps",
        ]
    )
    return FiniteCase("\n".join(lines), (hold, goal), claim)


def _iter_draws(
    choices: list[Choice] | tuple[Choice, ...],
) -> Iterator[tuple[fmpq, dict[str, Any]]]:
    """Yield each combination of values with a weight. A multiple of 1/4 of `u` has weight 0."""
    alternatives = [
        [(fmpq(index % 2), fmpq(index, 8)) for index in range(9)]
        if choice.symbol.type == REAL
        else [(fmpq(1), fmpq(value)) for value in range(int(choice.low), int(choice.high) + 1)]
        for choice in choices
    ]
    for row in product(*alternatives):
        values = {
            choice.symbol.name: from_number(value, choice.symbol.type)
            for choice, (_, value) in zip(choices, row, strict=True)
        }
        yield prod((weight for weight, _ in row), start=fmpq(1)), values


def _list_continuations(run: PlantRun) -> list[tuple[fmpq, PlantRun]]:
    """Return a copy of `run` for each allowed draw of the inputs, with its probability."""
    continuations = []
    for weight, inputs in _iter_draws(run.problem.inputs):
        branch = copy(run)
        branch.frames = [*run.frames[:-1], dict(run.frames[-1])]
        if branch.set_inputs(inputs):
            continuations.append((weight, branch))
    total = sum(weight for weight, _ in continuations)
    return [(weight / total, branch) for weight, branch in continuations]


@dataclass
class _Enumeration:
    # The probability of the runs that violate the property, if there is any such run.
    failure_probability: fmpq | None = None
    expected_return: fmpq = ZERO


def _get_state_key(run: PlantRun) -> object:
    """Return the state of `run`, and all that a case reads of the previous step."""
    previous = {symbol.name: value for symbol, value in run.frames[-2].items()}
    return *run.frames[-1].values(), previous["x"], previous["d"], 2 * previous["u"] < 1


def _enumerate_runs(
    problem: PlantProblem, hold: Expr, goal: Expr | None, bound: int, has_rewards: bool = False
) -> _Enumeration:
    result = _Enumeration()
    starts = [PlantRun(problem, values) for _, values in _iter_draws(problem.start_choices)]
    starts = [run for run in starts if _list_continuations(run)]
    frontier = [(fmpq(1, len(starts)), run) for run in starts]
    for step in range(bound + 1):
        successors: dict[object, tuple[fmpq, PlantRun]] = {}
        for weight, run in frontier:
            for probability, branch in _list_continuations(run):
                mass = weight * probability
                try:
                    outcome = _execute_step(branch, hold, goal, step == bound)
                    if outcome is None and has_rewards:
                        result.expected_return += mass * branch.compute_reward()
                except EvaluationError:
                    outcome = False
                if outcome is None:
                    key = _get_state_key(branch)
                    successors[key] = successors.get(key, (0, None))[0] + mass, branch
                elif not outcome:
                    result.failure_probability = (result.failure_probability or 0) + mass
        frontier = list(successors.values())
    return result


def _execute_step(run: PlantRun, hold: Expr, goal: Expr | None, is_last: bool) -> bool | None:
    """Return whether `run` satisfies the property, or None if it continues."""
    run.read_sensors()
    run.run_policy()
    if goal and (is_met := run.evaluate_expression(goal)) | is_last:
        return bool(is_met)
    if not run.evaluate_expression(hold):
        return False
    if is_last or run.is_done():
        return goal is None
    run.advance_step()
    return None


def _compare_values(description: str, expected: fmpq, actual: float | None) -> None:
    if actual is None or abs(approximate_float(expected) - actual) > _TOLERANCE:
        raise Disagreement(f"{description} is {expected} by enumeration, but {actual} here")


def check_finite_case(case: FiniteCase) -> None:
    source = make_source(str(case), "spec")
    spec = build_spec(source, source.name, Path(source.name))
    problem = check_plant_problem(spec, spec.own_policy())
    (prop,) = problem.properties
    assert prop.bound is not None and problem.horizon is not None
    failure = _enumerate_runs(problem, prop.hold or TRUE, prop.goal, prop.bound).failure_probability
    obligation = ObligationBuilder(lower_exact(problem)).build_obligation(prop)
    try:
        checked = PlantChecker(obligation, prop, ObligationKind.PROPERTY).check_explicit_states()
    except EvidenceRejectedError as rejection:
        raise Disagreement(f"explicit-state checking gives up: {rejection}") from None
    # A counterexample has been replayed. It may need a `u` that the policy rounds to a multiple.
    if failure is not None and checked.trace is None:
        raise Disagreement("the property is proved, but a run violates it")
    score = compute_exact_score(problem, prop, _MAX_STATES)
    _compare_values("the probability", 1 - (failure or ZERO), score)
    episodes = _enumerate_runs(problem, TRUE, None, problem.horizon, has_rewards=True)
    score = compute_exact_score(problem, None, _MAX_STATES)
    if episodes.failure_probability is None:
        _compare_values("the expected return", episodes.expected_return, score)
    elif episodes.failure_probability > 0 and score is not None:
        raise Disagreement("there is an expected return, but a run has a fault")
