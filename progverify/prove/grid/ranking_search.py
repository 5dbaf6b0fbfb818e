"""Searches for a polynomial ranking function, by one linear program over Handelman products.

Each cut point gets a polynomial with unknown coefficients. Each ranking condition must equal a
nonnegative combination of the products of its inequalities, which is linear in all the unknowns.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from graphlib import TopologicalSorter
from itertools import combinations_with_replacement
from typing import NamedTuple

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Monomial, Polynomial, PolynomialRanking
from progverify.check.grid.handelman import ExactPolynomial, SemialgebraicSet
from progverify.check.grid.ranking_conditions import RankingCondition, RankingConditions
from progverify.check.grid.step_bounds import StepBound
from progverify.prove.grid.rational_program import RationalProgram, SparseVector

# A column of the linear program for each product of factors.
Template = dict[tuple[int, ...], int]


class ProgramTooLargeError(EvidenceRejectedError):
    pass


class TemplateShape(NamedTuple):
    """The size of a search: larger ones give tighter bounds."""

    # Whether the potentials read every symbolic slot, or only the params and the slots that shift.
    reads_every_slot: bool
    # A node at which more paths than this merge is a cut point.
    max_merged_paths: int
    max_columns: int


def _select_cut_points(conditions: RankingConditions, max_merged_paths: int) -> list[int]:
    """Return the loop heads, and the nodes at which more than `max_merged_paths` paths merge."""
    edges = conditions.graph.edges
    cut_points, visited, on_stack = set(), set(), set()
    # A join can leave nodes that no initial node reaches.
    for root in range(len(edges)):
        stack = [(-1, iter([root]))]
        while stack:
            node, targets = stack[-1]
            if (target := next(targets, None)) is None:
                on_stack.discard(stack.pop()[0])
            elif target in on_stack:
                cut_points.add(target)
            elif target not in visited:
                visited.add(target)
                on_stack.add(target)
                stack.append((target, (successor for successor, _ in edges[target])))
    predecessors: dict[int, list[int]] = defaultdict(list)
    for node, node_edges in enumerate(edges):
        for target, _ in node_edges:
            if target not in cut_points:
                predecessors[target].append(node)
    path_counts: dict[int, int] = {}
    for node in TopologicalSorter(predecessors).static_order():
        path_counts[node] = sum(path_counts[source] for source in predecessors[node]) or 1
        if path_counts[node] > max_merged_paths and edges[node]:
            cut_points.add(node)
            path_counts[node] = 1
    return sorted(cut_points)


def _select_slots(conditions: RankingConditions, reads_every_slot: bool) -> list[int]:
    """Return the indices, among the symbolic slots, of those that the potentials may read."""
    space = conditions.space
    shifts = {transition.shifts for edges in conditions.graph.edges for _, transition in edges}
    shifted_indices = {index for item in shifts for index, shift in enumerate(item) if shift}
    return [
        index
        for index, slot in enumerate(space.symbolic_slots)
        if reads_every_slot or index in shifted_indices or slot < len(space.obligation.free_params)
    ]


class RankingProgram:
    """The conditions for potentials of `degree`, for `bound` plus a template over the params.

    That template, `excess`, has degree `excess_degree` and nonnegative coefficients. Its factors
    are the amounts by which the params exceed their lower bounds.
    """

    def __init__(
        self,
        conditions: RankingConditions,
        shape: TemplateShape,
        bound: StepBound,
        degree: int,
        excess_degree: int = 0,
    ) -> None:
        self._conditions, self._degree = conditions, degree
        self.program = RationalProgram()
        self._param_minima = [int(param.low) for param in conditions.space.obligation.free_params]
        self.excess = self._create_template(range(len(self._param_minima)), excess_degree, False)
        self._slot_indices = _select_slots(conditions, shape.reads_every_slot)
        self._reads_every_slot = shape.reads_every_slot
        cut_points = _select_cut_points(conditions, shape.max_merged_paths)
        self._potentials = {node: self._create_potential(node) for node in cut_points}
        self._certificates: list[Template] = []
        for condition in conditions.iter_conditions(self._potentials.keys(), bound):
            self._add_condition(condition)
            if self.program.column_count > shape.max_columns:
                raise ProgramTooLargeError("there are too many paths for a ranking function")

    def extract_ranking(self, solution: SparseVector) -> PolynomialRanking:
        return PolynomialRanking(
            tuple(self._potentials),
            tuple(instantiate_template(item, solution) for item in self._potentials.values()),
            tuple(instantiate_template(item, solution) for item in self._certificates),
        )

    def _create_template(self, factors: Sequence[int], degree: int, is_free: bool) -> Template:
        return {
            product: self.program.add_column(is_free) for product in _iter_products(factors, degree)
        }

    def _create_potential(self, node: int) -> Template:
        """Only the slots that the equalities of `node` do not determine are needed."""
        span = _LinearSpan(self._conditions.build_node_domain(node))
        variables = self._conditions.slot_variables
        independent_slots = [i for i in self._slot_indices if span.add_polynomial(variables[i])]
        return self._create_template(independent_slots, self._degree, True)

    def _add_condition(self, condition: RankingCondition) -> None:
        """Add the equation: source potential - target potential - certificate = action count."""
        domain, index = condition.domain, len(self._certificates)
        one = domain.ring.constant(1)

        def add_polynomial(column: int | None, polynomial: ExactPolynomial) -> None:
            for exponents, coefficient in polynomial.terms():
                self.program.add_entry((index, exponents), column, coefficient)

        def add_template(template: Template, values: Sequence[ExactPolynomial], sign: int) -> None:
            reduced = {i: domain.reduce_polynomial(values[i]) for i in set().union(*template)}
            for factors, column in template.items():
                add_polynomial(column, math.prod((reduced[i] for i in factors), start=sign * one))

        degree = self._degree
        right_side = condition.action_count * one
        if condition.source is None:
            degree = max(degree, condition.bound.total_degree())
            right_side -= condition.bound
            pairs = zip(condition.param_values, self._param_minima, strict=True)
            add_template(self.excess, [value - minimum for value, minimum in pairs], 1)
        else:
            add_template(self._potentials[condition.source], self._conditions.slot_variables, 1)
        if condition.target is not None:
            add_template(self._potentials[condition.target], condition.target_values, -1)
        add_polynomial(None, domain.reduce_polynomial(right_side))
        certificate = {
            factors: self.program.add_column()
            for factors in _iter_products(self._select_factors(condition), degree)
            if sum(domain.inequalities[i].total_degree() for i in factors) <= degree
        }
        add_template(certificate, domain.inequalities, -1)
        self._certificates.append(certificate)

    def _select_factors(self, condition: RankingCondition) -> list[int]:
        """Return the indices of the inequalities that constrain the slots of the potentials."""
        domain = condition.domain
        candidates = dict(enumerate(domain.inequalities))
        if not self._reads_every_slot:
            span = _LinearSpan(domain)
            for values in filter(None, (self._conditions.slot_variables, condition.target_values)):
                for index in self._slot_indices:
                    span.add_polynomial(values[index])
            candidates = {i: item for i, item in candidates.items() if span.contains(item)}
        return _remove_redundant_inequalities(candidates)


class _LinearSpan:
    """The affine combinations of some linear polynomials, modulo the equalities of `domain`."""

    def __init__(self, domain: SemialgebraicSet) -> None:
        self._domain = domain
        self._basis: list[ExactPolynomial] = []

    def add_polynomial(self, polynomial: ExactPolynomial) -> bool:
        """Return whether the span has grown."""
        remainder = reduce(operator.mod, self._basis, self._domain.reduce_polynomial(polynomial))
        if is_independent := not remainder.is_constant():
            self._basis.append(remainder)
        return is_independent

    def contains(self, reduced_polynomial: ExactPolynomial) -> bool:
        return bool(reduce(operator.mod, self._basis, reduced_polynomial).is_constant())


def instantiate_template(template: Template, solution: SparseVector) -> Polynomial:
    return tuple(
        Monomial(solution[column], factors)
        for factors, column in template.items()
        if column in solution
    )


def _iter_products(factors: Sequence[int], degree: int) -> Iterator[tuple[int, ...]]:
    for factor_count in range(degree + 1):
        yield from combinations_with_replacement(factors, factor_count)


def _remove_redundant_inequalities(inequalities: dict[int, ExactPolynomial]) -> list[int]:
    """Return the indices of the inequalities, less those that one or two of the others imply."""
    selected = {
        index: inequality
        for index, inequality in inequalities.items()
        if not _is_nonnegative_constant(inequality)
    }
    for index in list(selected):
        inequality = selected.pop(index)
        remainders = [inequality - other for other in selected.values()]
        if not any(map(_is_nonnegative_constant, remainders)) and not any(
            _is_nonnegative_constant(remainder - other)
            for remainder in remainders
            for other in selected.values()
        ):
            selected[index] = inequality
    return sorted(selected)


def _is_nonnegative_constant(polynomial: ExactPolynomial) -> bool:
    return bool(polynomial.is_constant() and polynomial.leading_coefficient() >= 0)
