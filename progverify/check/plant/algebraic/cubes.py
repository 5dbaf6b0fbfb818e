"""Decides conjunctions of polynomial constraints (cubes) over the reals with Z3."""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.smt_solver import SatResult, SmtSolver
from progverify.domains.exact import ExactNumber, round_up, to_exact
from progverify.domains.smtlib import SmtLinearTerm, format_numeral

# The sorted names of the variables of a monomial, with repetition.
Factors = tuple[str, ...]
# A polynomial in a solver's variables. No coefficient is 0.
Expansion = dict[Factors, fmpq]

MAX_PRODUCT_SIZE = 20_000
# In Z3's deterministic units, of which it uses about 400,000 a second.
_FIRST_RESOURCE_LIMIT = 10_000
_MAX_RESTARTS = 26
# Z3's own timeout is in wall time. It is this much longer, so that load seldom changes a result.
_WALL_TIME_RATIO = 10
# A variable below this magnitude is a rounding error.
_NEGLIGIBLE_MAGNITUDE = fmpq(1, 2**32)
# A smaller error bound would be a long numeral, which slows the solver.
_MIN_ERROR_BOUND = 2.0**-80


def add_expansions(a: Expansion, b: Expansion, weight: fmpq | int = 1) -> Expansion:
    """Return `a + weight*b`."""
    total = dict(a)
    for factors, coefficient in b.items():
        if value := total.pop(factors, 0) + weight * coefficient:
            total[factors] = value
    return total


def multiply_expansions(a: Expansion, b: Expansion) -> Expansion:
    if len(a) * len(b) > MAX_PRODUCT_SIZE:
        raise EvidenceRejectedError(f"a product has more than {MAX_PRODUCT_SIZE} monomials")
    product: Expansion = {}
    for left, left_coefficient in a.items():
        for right, right_coefficient in b.items():
            factors = tuple(sorted(left + right))
            product[factors] = product.get(factors, 0) + left_coefficient * right_coefficient
    return {factors: coefficient for factors, coefficient in product.items() if coefficient}


def evaluate_expansion(expansion: Expansion, values: Mapping[str, ExactNumber]) -> ExactNumber:
    products = (
        math.prod((values[name] for name in factors), start=coefficient)
        for factors, coefficient in expansion.items()
    )
    return sum(products, fmpq(0))


def compare_with_zero(relation: str, value: ExactNumber) -> bool:
    """Return the truth of `0 relation value`."""
    return bool(
        {"<": value > 0, "<=": value >= 0, "=": value == 0, "distinct": value != 0}[relation]
    )


def is_integer_variable(name: str) -> bool:
    return name.startswith("(to_real")


def compute_rational_gcd(values: Collection[fmpq]) -> fmpq:
    """Return the greatest rational of which each of `values` is an integer multiple."""
    numerator = math.gcd(*(int(value.p) for value in values))
    return fmpq(numerator, math.lcm(*(int(value.q) for value in values)))


def round_constant(relation: str, constant: fmpq) -> fmpq:
    """Return c such that an integer n has `0 <= n + c` iff `0 relation n + constant`."""
    return fmpq({"<": constant.ceil() - 1, "<=": constant.floor()}[relation])


@dataclass(frozen=True, eq=False)
class Constraint:
    """`0 relation expansion`. The conjunction of the SMT-LIB formulas `premises` implies it."""

    relation: str
    expansion: Expansion
    premises: tuple[str, ...]

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(name for factors in self.expansion for name in factors)

    @cached_property
    def key(self) -> object:
        return self.relation, frozenset(self.expansion.items())


def iter_simplified(constraint: Constraint, magnitudes: Mapping[str, fmpq]) -> Iterator[Constraint]:
    """Yield consequences of `constraint`: without its rounding errors, and tight on integers."""
    relation, expansion = constraint.relation, dict(constraint.expansion)
    error = fmpq(0)
    for factors in constraint.expansion:
        bounds = [magnitudes[name] for name in factors if name in magnitudes]
        if len(bounds) == len(factors) > 0 and 0 < min(bounds) <= _NEGLIGIBLE_MAGNITUDE:
            error += math.prod(bounds, start=abs(expansion.pop(factors)))
    if error:
        margin: Expansion = {(): to_exact(max(round_up(error), _MIN_ERROR_BOUND))}
        for sign in {"<": (1,), "<=": (1,), "=": (1, -1), "distinct": ()}[relation]:
            yield Constraint("<=", add_expansions(margin, expansion, sign), constraint.premises)
        return
    is_integral = all(map(is_integer_variable, constraint.variables))
    if is_integral and constraint.variables and relation in ("<", "<="):
        constant = expansion.pop((), fmpq(0))
        unit = compute_rational_gcd(expansion.values())
        constant = unit * round_constant(relation, constant / unit)
        relation, expansion = "<=", add_expansions(expansion, {(): constant})
    yield Constraint(relation, expansion, constraint.premises)


def split_components(constraints: Sequence[Constraint]) -> list[list[Constraint]]:
    """Group `constraints` so that no two groups share a variable. The smallest group is first."""
    components: list[tuple[frozenset[str], list[Constraint]]] = []
    for constraint in constraints:
        joined = [item for item in components if item[0] & constraint.variables]
        components = [item for item in components if not item[0] & constraint.variables]
        variables = constraint.variables.union(*(names for names, _ in joined))
        components.append(
            (variables, [*(item for _, group in joined for item in group), constraint])
        )
    return sorted((group for _, group in components), key=len)


class CubeResult(NamedTuple):
    """If UNSAT, `core` is an unsatisfiable subset. If SAT, `values` are at or near a solution."""

    result: SatResult
    core: list[Constraint]
    values: dict[str, ExactNumber]


def convert_to_wall_timeout(cpu_timeout: float | None) -> float | None:
    return None if cpu_timeout is None else _WALL_TIME_RATIO * cpu_timeout


def _iter_restarts() -> Iterator[tuple[str, int]]:
    """Yield tactics with growing resource limits. The time of nlsat varies widely with its seed."""
    for index in count():
        limit = _FIRST_RESOURCE_LIMIT * 2**index
        shuffles = "true" if index else "false"
        yield f"(using-params qfnra-nlsat :shuffle_vars {shuffles} :seed {index})", limit
        yield "smt", limit


class CubeSolver:
    def __init__(self, timeout: float | None) -> None:
        """No restart begins after `timeout` seconds of CPU time on one cube."""
        self._timeout = timeout
        self._solver: SmtSolver | None = None
        self._solutions: dict[frozenset[object], CubeResult] = {}

    def check_cube(self, cube: list[Constraint]) -> CubeResult:
        """Z3's core is only a hint: unless it is refuted by itself, the core is all of `cube`."""
        outcome = self._solve_cube(cube)
        if outcome.result is not SatResult.UNSAT:
            return outcome
        is_smaller = 0 < len(outcome.core) < len(cube)
        if is_smaller and self._solve_cube(outcome.core).result is SatResult.UNSAT:
            return outcome
        return outcome._replace(core=cube)

    def _solve_cube(self, cube: list[Constraint]) -> CubeResult:
        key = frozenset(constraint.key for constraint in cube)
        if key in self._solutions:
            return self._solutions[key]
        if self._solver is None or self._solver.has_dropped_command:
            self._solver = SmtSolver(convert_to_wall_timeout(self._timeout), produces_cores=True)
        self._solver.commands.append("(push)")
        outcome = self._run_query(self._solver, cube)
        self._solver.commands.append("(pop)")
        if outcome.result is SatResult.SAT:
            self._solutions[key] = outcome
        return outcome

    def _run_query(self, solver: SmtSolver, cube: list[Constraint]) -> CubeResult:
        variables = sorted(frozenset().union(*(constraint.variables for constraint in cube)))
        names = {variable: solver.declare_variable("Real") for variable in variables}
        for index, constraint in enumerate(cube):
            summands = [
                f"(* 1.0 {' '.join([format_numeral(value), *map(names.__getitem__, factors)])})"
                for factors, value in constraint.expansion.items()
            ]
            formula = f"({constraint.relation} 0.0 (+ 0.0 0.0 {' '.join(summands)}))"
            solver.add_assertion(f"(! {formula} :named c{index})")
        deadline = time.process_time() + (math.inf if self._timeout is None else self._timeout)
        for tactic, resource_limit in islice(_iter_restarts(), _MAX_RESTARTS):
            result = solver.check_sat(tactic=tactic, resource_limit=resource_limit)
            if result is SatResult.UNSAT:
                core_names = set(solver.get_unsat_core())
                core = [item for index, item in enumerate(cube) if f"c{index}" in core_names]
                return CubeResult(result, core, {})
            if result is SatResult.SAT:
                terms = [SmtLinearTerm({name: fmpq(1)}) for name in names.values()]
                values = dict(zip(variables, solver.get_numeric_values(terms), strict=True))
                return CubeResult(result, [], values)
            if solver.has_dropped_command or time.process_time() > deadline:
                break
        return CubeResult(SatResult.UNKNOWN, [], {})
