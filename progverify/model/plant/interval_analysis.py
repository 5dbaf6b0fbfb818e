"""Interval abstract interpretation: bounds on every term that hold at every step of every run."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.pi_multiples import decide_pi_comparisons
from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.terms import Term, collect_subterms, evaluate_memoized
from progverify.syntax.typed import Choice

# Widening moves an unstable bound to the next of these thresholds. At 2^64 float64 addition absorbs
# small increments, so an integrator in the policy reaches a fixpoint there.
_THRESHOLD_MAGNITUDES = [2.0**k for k in (4, 12, 30, 64, 256)]
_WIDENING_THRESHOLDS = np.array(
    [
        -np.inf,
        *(-magnitude for magnitude in reversed(_THRESHOLD_MAGNITUDES)),
        0.0,
        *_THRESHOLD_MAGNITUDES,
        np.inf,
    ]
)
_WIDENING_DELAY = 3
_NARROWING_ITERATIONS = 2
_MAX_ITERATIONS = 40


def enclose_constant(term: Term) -> Interval:
    if isinstance(term.value, float | bool):
        return intervals.from_point(float(term.value))
    return intervals.from_exact_bounds(term.value, term.value)


def enclose_choice(choice: Choice) -> Interval:
    return intervals.from_exact_bounds(choice.low, choice.high)


def _enclose_dot(term: Term, arguments: list[Interval]) -> Interval:
    """`arguments` may have a column for each of several boxes."""
    vectors = np.stack(np.broadcast_arrays(*arguments), axis=2).swapaxes(0, 1)
    weights = np.array([term.value])
    return np.hstack(
        [intervals.multiply_matrix(weights, vector, term.is_rounded) for vector in vectors]
    )


def enclose_term(root: Term, cache: dict[Term, Interval]) -> Interval:
    """Enclose `root`, given bounds on its variables in `cache`, which receives the results."""

    def compute_bounds(term: Term) -> Interval:
        if term.operator == "const":
            return enclose_constant(term)
        if term.operator == "dot":
            return _enclose_dot(term, [cache[argument] for argument in term.arguments])
        return intervals.apply_operator(
            term.operator, term.is_rounded, *map(cache.__getitem__, term.arguments)
        )

    return evaluate_memoized(root, cache, lambda term: term.arguments, compute_bounds)


@dataclass(frozen=True)
class TermBounds:
    """An interval for each term. A term created later has the trivial bounds of its sort."""

    table: Interval

    def get_interval(self, term: Term) -> Interval:
        if term.index < self.table.shape[1]:
            return self.table[:, term.index : term.index + 1]
        if term.operator == "const":
            return enclose_constant(term)
        return np.array([[0.0], [1.0]]) if term.sort == "bool" else intervals.UNBOUNDED

    def get_endpoints(self, term: Term) -> tuple[float, float]:
        low, high = self.get_interval(term)[:, 0].tolist()
        return low, high

    def get_magnitude(self, term: Term) -> float:
        low, high = self.get_endpoints(term)
        return max(-low, high)


class _Operation(NamedTuple):
    """One operator applied to many terms. Each field that is an array has term indices."""

    level: int
    operator: str
    is_rounded: bool
    targets: Array
    # A row for each argument or, for `dot`, one row for the vector that all targets share.
    sources: Array
    weights: Array | None = None


def _schedule_operations(terms: list[Term], decided: Container[Term] = ()) -> list[_Operation]:
    """Group the equal operators at each level of the DAG, and the rows of each matrix product.

    The `decided` terms count as leaves.
    """
    levels = [0] * len(terms)
    groups: dict[tuple[int, str, bool], list[list[int]]] = defaultdict(list)
    products: dict[tuple[tuple[Term, ...], bool], list[Term]] = defaultdict(list)
    for term in terms:
        if term.operator in ("const", "var", "flow") or term in decided:
            continue
        if term.operator == "dot":
            rows = products[term.arguments, term.is_rounded]
            rows.append(term)
            if len(rows) > 1:
                levels[term.index] = levels[rows[0].index]
                continue
        sources = [term.value[0]] if term.operator == "prev" else term.arguments
        indices = [source.index for source in sources]
        level = levels[term.index] = 1 + max([levels[index] for index in indices], default=0)
        if term.operator != "dot":
            groups[level, term.operator, term.is_rounded].append([term.index, *indices])
    tables = {key: np.array(group).T for key, group in groups.items()}
    operations = [_Operation(*key, table[0], table[1:]) for key, table in tables.items()]
    for (vector, is_rounded), rows in products.items():
        targets = np.array([row.index for row in rows])
        vector_indices = np.array([[element.index for element in vector]])
        weights = np.array([row.value for row in rows])
        operations.append(
            _Operation(levels[targets[0]], "dot", is_rounded, targets, vector_indices, weights)
        )
    return sorted(operations, key=lambda operation: operation.level)


class IntervalAnalysis:
    """Interval evaluation of a system, vectorized over the equal operators at each DAG level."""

    def __init__(self, system: TransitionSystem) -> None:
        self.system = system
        terms = list(system.terms.all_terms)
        self._leaf_bounds = np.tile(intervals.UNBOUNDED, len(terms))
        self._leaf_bounds[:, [term.index for term in terms if term.sort == "bool"]] = [[0.0], [1.0]]
        for term in terms:
            if term.operator == "const":
                value = term.value
                self._leaf_bounds[:, term.index] = (
                    value if isinstance(value, float) else enclose_constant(term)[:, 0]
                )
        self._schedule = _schedule_operations(terms)
        for term, choice in system.inputs.items():
            self._leaf_bounds[:, [term.index]] = enclose_choice(choice)
        self._registers = [term for term in system.registers if term is not system.clock]
        self._register_indices = np.array([term.index for term in self._registers], dtype=int)
        self._next_indices = np.array(
            [system.get_next_term(term).index for term in self._registers], dtype=int
        )
        self._leaf_bounds[:, system.clock.index] = 0.0, np.inf
        self._initial_bounds = self._compute_initial_bounds()
        self.invariant_bounds = self._compute_fixpoint()
        if any(term.operator == "pi" for term in terms) and (
            outcomes := decide_pi_comparisons(terms, self.invariant_bounds.get_endpoints)
        ):
            self._leaf_bounds[:, [term.index for term in outcomes]] = list(outcomes.values())
            self._schedule = _schedule_operations(terms, outcomes)
            self.invariant_bounds = self._compute_fixpoint()
        self._prefix_bounds = [self._propagate_bounds(self._initial_bounds)]

    def _propagate_bounds(self, registers: Interval, limits: Interval | None = None) -> Interval:
        """Bound every term at the steps up to which the registers have been within `registers`.

        With `limits`, bound one step, at which each `prev` is known only to be within its limit.
        """
        table = self._leaf_bounds.copy()
        table[:, self._register_indices] = registers
        with np.errstate(all="ignore"):
            for _, operator, rounded, targets, sources, weights in self._schedule:
                arguments = [table[:, source] for source in sources]
                if operator == "prev":
                    result = arguments[0] if limits is None else limits[:, targets]
                elif weights is not None:
                    result = intervals.multiply_matrix(weights, arguments[0], rounded)
                else:
                    result = intervals.apply_operator(operator, rounded, *arguments)
                table[:, targets] = result
        return table

    def _compute_initial_bounds(self) -> Interval:
        initial_bounds = self._leaf_bounds[:, self._register_indices]
        derived = []
        for index, term in enumerate(self._registers):
            initial_value = self.system.registers[term].initial_value
            if isinstance(initial_value, Choice):
                initial_bounds[:, [index]] = enclose_choice(initial_value)
            elif initial_value.operator == "const":
                initial_bounds[:, [index]] = enclose_constant(initial_value)
            else:
                derived.append((index, initial_value.index))
        # Each pass is sound, and resolves one more level of initial values that read other ones.
        for _ in range(min(len(derived), _MAX_ITERATIONS)):
            indices, sources = map(list, zip(*derived, strict=True))
            initial_bounds[:, indices] = self._propagate_bounds(initial_bounds)[:, sources]
        return initial_bounds

    def _compute_fixpoint(self) -> TermBounds:
        box = self._initial_bounds
        table = self._propagate_bounds(box)
        iteration_count = 0
        while True:
            next_box = intervals.compute_hull(box, table[:, self._next_indices])
            if np.array_equal(next_box, box):
                break
            iteration_count += 1
            if iteration_count > _MAX_ITERATIONS:
                next_box = self._leaf_bounds[:, self._register_indices]
            elif iteration_count > _WIDENING_DELAY:
                next_box = np.where(next_box == box, box, _widen_to_thresholds(next_box))
                next_box = intervals.intersect(
                    next_box, self._leaf_bounds[:, self._register_indices]
                )
            box = next_box
            table = self._propagate_bounds(box)
        # Narrowing: bounds on the initial states and on the successors of `box` are invariant too.
        for _ in range(_NARROWING_ITERATIONS if iteration_count else 0):
            table = self._propagate_bounds(
                intervals.compute_hull(self._initial_bounds, table[:, self._next_indices])
            )
        return TermBounds(table)

    def compute_bounds_up_to(self, step: int) -> TermBounds:
        """Bounds at steps 0 to `step`."""
        while len(self._prefix_bounds) <= step:
            last = self._prefix_bounds[-1]
            box = intervals.compute_hull(
                last[:, self._register_indices], last[:, self._next_indices]
            )
            if np.array_equal(box, last[:, self._register_indices]):
                break
            self._prefix_bounds.append(self._propagate_bounds(box))
        return TermBounds(
            intervals.intersect(
                self._prefix_bounds[min(step, len(self._prefix_bounds) - 1)],
                self.invariant_bounds.table,
            )
        )

    def is_always_false(self, condition: Term) -> bool:
        """Whether `invariant_bounds` refute `condition`, which may have been created after them."""
        bounds = self.invariant_bounds
        cache = {
            term: bounds.get_interval(term)
            for term in collect_subterms([condition])
            if term.index < bounds.table.shape[1]
        }
        with np.errstate(all="ignore"):
            upper_bound = enclose_term(condition, cache)[1, 0]
        return bool(upper_bound == 0)

    def refine_bounds(self, assumed_bounds: Mapping[Term, Interval]) -> TermBounds:
        """Bound every term at a step where registers and `prev`s are within `assumed_bounds`."""
        limits = self.invariant_bounds.table.copy()
        for term, bounds in assumed_bounds.items():
            if term.index < limits.shape[1]:
                limits[:, [term.index]] = intervals.intersect(limits[:, [term.index]], bounds)
        return TermBounds(
            intervals.intersect(
                self._propagate_bounds(limits[:, self._register_indices], limits), limits
            )
        )


def _widen_to_thresholds(box: Interval) -> Array:
    low = _WIDENING_THRESHOLDS[np.searchsorted(_WIDENING_THRESHOLDS, box[0], side="right") - 1]
    high = _WIDENING_THRESHOLDS[np.searchsorted(_WIDENING_THRESHOLDS, box[1], side="left")]
    return np.array([low, high])
