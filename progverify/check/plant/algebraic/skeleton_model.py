"""A model of a `PolynomialSolver`'s skeleton, and the polynomial constraints that it selects.

Which constraints are selected affects only completeness: each one carries its own premises.
"""

from typing import TYPE_CHECKING

from flint import fmpq

from progverify.check.plant.algebraic.cubes import (
    Constraint,
    CubeSolver,
    Expansion,
    add_expansions,
    compare_with_zero,
    evaluate_expansion,
    iter_simplified,
    multiply_expansions,
    split_components,
)
from progverify.check.smt_solver import SatResult, SExpression, parse_s_expression
from progverify.domains.exact import ExactNumber
from progverify.domains.smtlib import FALSE, TRUE, SmtLinearTerm, format_not
from progverify.model.terms import evaluate_memoized

if TYPE_CHECKING:
    from progverify.check.plant.algebraic.polynomial_solver import PolynomialSolver

# An expansion, and the guards under which a term equals it.
type _GuardedExpansion = tuple[Expansion, tuple[str, ...]]


class SkeletonModel:
    def __init__(
        self, solver: PolynomialSolver, values: dict[str, ExactNumber], truths: dict[str, bool]
    ) -> None:
        self._solver = solver
        self._values = values
        # `values`, with the changes that make the products consistent.
        self._solution = dict(values)
        self._truths = truths | {TRUE: True, FALSE: False}
        self._expansions: dict[str, _GuardedExpansion] = {}

    def evaluate_skeleton(self, term: SmtLinearTerm) -> ExactNumber:
        products = (value * self._values[name] for name, value in term.coefficients.items())
        return sum(products, term.constant)

    def evaluate_solution(self, term: SmtLinearTerm) -> ExactNumber:
        return evaluate_expansion(self._expand_term(term)[0], self._solution)

    def evaluate_formula(self, formula: SExpression) -> bool:
        solver = self._solver
        if isinstance(formula, str):
            if formula in solver.atoms and formula not in self._truths:
                relation, term = solver.atoms[formula]
                self._truths[formula] = compare_with_zero(relation, self.evaluate_skeleton(term))
            elif formula not in self._truths:
                self._truths[formula] = self.evaluate_formula(solver.formulas[formula])
            return self._truths[formula]
        connective, *operands = formula
        truths = list(map(self.evaluate_formula, operands))
        match connective:
            case "and" | "or":
                return all(truths) if connective == "and" else any(truths)
            case "not":
                return not truths[0]
            case "=>":
                return truths[1] or not truths[0]
            case "=":
                return truths[0] == truths[1]
        return truths[1] if truths[0] else truths[2]

    def _collect_atoms(self, formula: SExpression, atoms: dict[str, None]) -> None:
        """Add the atoms whose truth values suffice to give `formula` its own: an implicant."""
        if isinstance(formula, str):
            if formula not in atoms:
                atoms[formula] = None
                if formula in self._solver.formulas:
                    self._collect_atoms(self._solver.formulas[formula], atoms)
            return
        connective, *operands = formula
        if connective == "=>":
            connective, operands = "or", [["not", operands[0]], operands[1]]
        if connective == "ite":
            operands = [operands[0], operands[1 if self.evaluate_formula(operands[0]) else 2]]
        elif connective in ("and", "or"):
            deciding = (
                item for item in operands if self.evaluate_formula(item) == (connective == "or")
            )
            if (operand := next(deciding, None)) is not None:
                operands = [operand]
        for operand in operands:
            self._collect_atoms(operand, atoms)

    def _select_operands(self, name: str) -> tuple[tuple[SmtLinearTerm, ...], tuple[str, ...]]:
        """Return the terms whose product the variable `name` is, and the guard for that."""
        if choice := self._solver.choices.get(name):
            if self.evaluate_formula(parse_s_expression(choice.guard)):
                return (choice.if_true,), (choice.guard,)
            return (choice.if_false,), (format_not(choice.guard),)
        return self._solver.products.get(name, ()), ()

    def _list_dependencies(self, name: str) -> list[str]:
        return [other for term in self._select_operands(name)[0] for other in term.coefficients]

    def _expand_variable(self, name: str) -> _GuardedExpansion:
        operands, guards = self._select_operands(name)
        product: Expansion = {() if operands else (name,): fmpq(1)}
        for expansion, operand_guards in map(self._expand_term, operands):
            product = multiply_expansions(product, expansion)
            guards += operand_guards
        return product, tuple(dict.fromkeys(guards))

    def _expand_term(self, term: SmtLinearTerm) -> _GuardedExpansion:
        assert term.error_bound == 0
        total: Expansion = {(): term.constant} if term.constant else {}
        guards: tuple[str, ...] = ()
        for name, coefficient in term.coefficients.items():
            expansion, variable_guards = evaluate_memoized(
                name, self._expansions, self._list_dependencies, self._expand_variable
            )
            total = add_expansions(total, expansion, coefficient)
            guards += variable_guards
        return total, tuple(dict.fromkeys(guards))

    def _build_constraints(
        self, formula: SExpression, visited: dict[str, None]
    ) -> list[Constraint]:
        """Return the constraints of an implicant of `formula`, and of the guards that they need."""
        constraints: list[Constraint] = []
        formulas = [formula]
        while formulas:
            visited_count = len(visited)
            self._collect_atoms(formulas.pop(), visited)
            for name in list(visited)[visited_count:]:
                if name not in self._solver.atoms:
                    continue
                relation, term = self._solver.atoms[name]
                literal = name
                if not self.evaluate_formula(name):
                    relation = {"<": "<=", "<=": "<", "=": "distinct"}[relation]
                    literal, term = format_not(name), -term
                expansion, guards = self._expand_term(term)
                constraint = Constraint(relation, expansion, (literal, *guards))
                constraints += iter_simplified(constraint, self._solver.magnitudes)
                formulas += map(parse_s_expression, guards)
        return constraints

    def _select_cube(self, formula: SExpression) -> list[Constraint]:
        """Return the constraints of `formula`, with those of the facts about their variables."""
        visited: dict[str, None] = {}
        cube = self._build_constraints(formula, visited)
        solver = self._solver
        # Most facts bound one rounding error, and are not expanded unless the cube has it.
        deferred: dict[str, list[SExpression]] = {}
        others = []
        for fact in solver.facts:
            names = (
                solver.atoms[fact][1].coefficients
                if isinstance(fact, str) and fact in solver.atoms
                else {}
            )
            if len(names) == 1 and not self._list_dependencies(name := next(iter(names))):
                deferred.setdefault(name, []).append(fact)
            else:
                others.append(fact)
        facts = self._build_constraints(["and", *others], visited)
        while True:
            variables = frozenset().union(*(constraint.variables for constraint in cube))
            derived = variables - solver.leaf_names
            relevant = [
                fact for fact in facts if fact.variables <= variables or fact.variables & derived
            ]
            if not relevant:
                break
            cube += relevant
            facts = [fact for fact in facts if fact not in relevant]
        bounds = [fact for name in sorted(variables) for fact in deferred.get(name, ())]
        cube += self._build_constraints(["and", *bounds], visited)
        # Of equal constraints, the one with the fewest premises gives the best conflict.
        cube.sort(key=lambda constraint: -len(constraint.premises))
        return list({constraint.key: constraint for constraint in cube}.values())

    def list_relevant_variables(self, formula: str) -> frozenset[str]:
        cube = self._select_cube(parse_s_expression(formula))
        return frozenset().union(*(constraint.variables for constraint in cube))

    def check_cube(
        self, formula: SExpression, cube_solver: CubeSolver
    ) -> tuple[SatResult, list[Constraint]]:
        """Check the cube that this model selects for `formula`. UNSAT comes with a core."""
        result = SatResult.SAT
        for component in split_components(self._select_cube(formula)):
            if all(
                compare_with_zero(item.relation, evaluate_expansion(item.expansion, self._values))
                for item in component
            ):
                continue
            outcome = cube_solver.check_cube(component)
            if outcome.result is SatResult.UNSAT:
                return outcome.result, outcome.core
            if outcome.result is SatResult.UNKNOWN:
                result = outcome.result
            self._solution.update(outcome.values)
        return result, []
