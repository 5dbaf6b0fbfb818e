"""The polynomial solver refutes unsatisfiable formulas, and never one that has a solution."""

import random

import pytest
from flint import fmpq

from progverify.check.plant.algebraic.polynomial_solver import PolynomialSolver
from progverify.check.smt_solver import SatResult, SmtSolver
from progverify.domains.exact import EXACT, compare
from progverify.domains.operators import OPERATORS, ArithmeticFaultError
from progverify.domains.smtlib import SmtLinearTerm, format_and, format_not, make_constant

OPERATOR_NAMES = ["add", "sub", "mul", "mul", "square", "min", "max", "abs", "floor", "div", "mod"]


def build_random_formula(solver, rng, variables):
    """Return a formula that is true at a random point, with each comparison at its boundary."""
    point = [fmpq(rng.randint(-3, 3)), *(fmpq(rng.randint(-6, 6), 2) for _ in variables[1:])]
    error = fmpq(1, 2**40)
    inexact = SmtLinearTerm(variables[1].coefficients, fmpq(0), error)
    pool = [
        *zip(variables, point, strict=True),
        (solver.promote_error(inexact), point[1] + rng.choice([-1, 1]) * error),
        (make_constant(fmpq(3, 2)), fmpq(3, 2)),
    ]
    comparisons = []
    while len(comparisons) < 4:
        name = rng.choice(OPERATOR_NAMES)
        terms, values = zip(*rng.choices(pool, k=OPERATORS[name].arity), strict=True)
        try:
            value = EXACT.operators[name](*values)
        except ArithmeticFaultError:
            continue
        term = solver.apply_operator(name, *terms)
        other_term, other_value = rng.choice([*pool, (make_constant(value), value)])
        pool.append((term, value))
        relation = rng.choice(["<", "<=", "="])
        formula = solver.format_relation(relation, term, other_term)
        holds = compare(value, other_value) in {"<": (-1,), "<=": (-1, 0), "=": (0,)}[relation]
        comparisons.append(formula if holds else format_not(formula))
    return format_and(comparisons)


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 60))]
)
def test_solver_never_refutes_satisfiable_formula(seed):
    rng = random.Random(seed)
    solver = PolynomialSolver(timeout=0.2)
    variables = [solver.declare_number(is_integer=index == 0) for index in range(3)]
    for variable in variables:
        solver.assert_bounds(variable, -3.0, 3.0)
        solver.leaf_names.update(variable.coefficients)
    # Later queries also test the conflict clauses of the earlier ones.
    for _ in range(4):
        formula = build_random_formula(solver, rng, variables)
        assert solver.check_formula(formula) is not SatResult.UNSAT


def test_solver_accepts_integer_variable_whose_range_is_zero():
    solver = PolynomialSolver()
    x = solver.declare_number(is_integer=True)
    solver.assert_bounds(x, 0.0, 0.0)
    formula = solver.format_relation("<", make_constant(0), solver.multiply_terms(x, x))
    assert solver.check_formula(formula) is SatResult.UNSAT


def test_solver_refutes_negated_identity_across_branches():
    solver = PolynomialSolver()
    x, y = solver.declare_number(), solver.declare_number()
    low, high = (solver.apply_operator(name, x, y) for name in ("min", "max"))
    products = solver.multiply_terms(low, high), solver.multiply_terms(x, y)
    formula = format_not(solver.format_relation("=", *products))
    assert solver.check_formula(formula) is SatResult.UNSAT


@pytest.mark.parametrize(("is_integer", "expected"), [(True, "unsat"), (False, "sat")])
def test_solver_rounds_only_integer_inequalities(is_integer, expected):
    solver = PolynomialSolver()
    x = solver.declare_number(is_integer)
    square = solver.multiply_terms(x, x)
    bounds = [(make_constant(0), square), (square, make_constant(1))]
    formula = format_and(solver.format_relation("<", *pair) for pair in bounds)
    assert solver.check_formula(formula) is SatResult(expected)


@pytest.mark.parametrize("core_names", [[], ["c0"], ["c1"], ["c99"]])
def test_wrong_unsat_core_does_not_refute_satisfiable_formula(monkeypatch, core_names):
    monkeypatch.setattr(SmtSolver, "get_unsat_core", lambda _: core_names)
    solver = PolynomialSolver()
    x = solver.declare_number()
    is_large = solver.format_relation("<", make_constant(2), x)
    has_small_square = solver.format_relation("<", solver.multiply_terms(x, x), make_constant(1))
    assert solver.check_formula(format_and([is_large, has_small_square])) is SatResult.UNSAT
    assert solver.check_formula(is_large) is SatResult.SAT
    assert solver.check_formula(has_small_square) is SatResult.SAT
