"""Templates: candidate invariants `polynomial <= offset`, each with a ladder of offsets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
from flint import fmpq

from progverify.check.evidence import Clause, Inequality, Polynomial
from progverify.check.plant.algebraic.flows import list_flow_equations
from progverify.check.plant.algebraic.polynomials import list_coordinates
from progverify.domains.exact import approximate_float, to_exact
from progverify.domains.intervals import Array
from progverify.domains.operators import OPERATORS, Rounding
from progverify.model.terms import COMPARISONS, collect_subterms
from progverify.prove.plant.algebraic.equalities import (
    find_conserved_quantities,
    find_run_equalities,
)
from progverify.prove.plant.algebraic.guards import (
    SymbolicSystem,
    add_constant,
    is_linear,
    make_linear,
    scale_polynomial,
    split_constant,
)
from progverify.prove.plant.algebraic.sampling import SampledRuns, Sampler, list_step_terms
from progverify.prove.plant.algebraic.stopping_distances import fit_stopping_distances

# Offsets lie above the greatest sample by these multiples of the spread of the samples.
_MARGINS = (1 / 256, 1 / 32, 1 / 8, 1 / 2, 2, 64)
# The same for a polynomial that is still growing at the end of at least this many samples.
_GROWTH_MARGINS, _MIN_TREND_LENGTH = (64,), 20
# And by these multiples of its distance from the nearest guard, if that is small.
_GUARD_MARGINS = (1 / 2, 1, 3 / 2)
_MAX_OFFSET = 2.0**60
# Sampled values that differ by less than this fraction of their magnitude count as equal.
SAMPLE_TOLERANCE = 1e-9
_INTEGRATION_TOLERANCE = 1e-3
_MAX_GUARD_COUNT = 16
_MAX_OCTAGON_DIMENSION = 5
_MAX_MODE_COUNT = 6
_MAX_TEMPLATE_COUNT = 300


@dataclass(frozen=True, order=True)
class Offset:
    """An upper bound. The order is from strongest to weakest."""

    value: fmpq
    is_inclusive: bool = True


@dataclass(frozen=True)
class Template:
    """`polynomial` is within one of the sorted `offsets`, unless one of `exemptions` holds."""

    polynomial: Polynomial
    offsets: tuple[Offset, ...]
    exemptions: Clause = ()


def evaluate_polynomial(polynomial: Polynomial, states: Array) -> tuple[Array, Array]:
    """Return the values at `states`, whose last axis is the coordinate, and their tolerances."""
    size = states.shape[-1]
    value, magnitude = np.zeros((2, *states.shape[:-1]))
    with np.errstate(all="ignore"):
        for monomial in polynomial:
            summand = np.array(approximate_float(monomial.coefficient))
            for factor in monomial.factors:
                function = (np.positive, np.sin, np.cos)[factor // size]
                summand = summand * function(states[..., factor % size])
            value += summand
            magnitude += abs(summand)
    return value, SAMPLE_TOLERANCE * magnitude


def evaluate_clause(clause: Clause, states: Array) -> Array:
    holds = np.zeros(states.shape[:-1], dtype=bool)
    for inequality in clause:
        value, _ = evaluate_polynomial(inequality.polynomial, states)
        holds |= value > 0 if inequality.is_strict else value >= 0
    return holds


def _round_upward(value: float, resolution: float) -> fmpq:
    """Round up to a multiple of the greatest power of 2 that is at most `resolution`."""
    quantum = fmpq(2) ** (math.frexp(resolution)[1] - 1)
    return (to_exact(value) / quantum).ceil() * quantum


class TemplateGenerator:
    """Lists templates in stages. Each stage includes the earlier ones, and takes longer to tune."""

    def __init__(self, sampler: Sampler, runs: SampledRuns, seed: int) -> None:
        self.obligation = obligation = sampler.obligation
        self.sampler = sampler
        self.runs = runs
        self.seed = seed
        self.coordinates = list_coordinates(obligation)
        self.symbolic_system = SymbolicSystem(obligation)
        self.guards = self.symbolic_system.list_guards(list_step_terms(obligation))[
            -_MAX_GUARD_COUNT:
        ]
        self.flow_states = list_flow_equations(obligation).keys()
        # Otherwise the solver only approximates some function, and cannot prove a tight bound.
        self.is_algebraic = not any(
            term.operator in OPERATORS and OPERATORS[term.operator].rounding is Rounding.LIBRARY
            for term in list_step_terms(obligation)
        )
        self.units = [make_linear({index: 1}) for index in range(len(obligation.state_terms))]

    @cached_property
    def _conserved_quantities(self) -> list[Polynomial]:
        return find_conserved_quantities(self.obligation, self.runs.list_states(), self.seed)

    @cached_property
    def _run_equalities(self) -> list[Polynomial]:
        return [] if self.flow_states else find_run_equalities(self.obligation, self.seed)

    @cached_property
    def _stopping_distances(self) -> list[Polynomial]:
        if self.flow_states:
            return []
        guards = self.symbolic_system.list_guards(collect_subterms([self.obligation.violation]))
        return fit_stopping_distances(
            self.sampler, guards[-_MAX_GUARD_COUNT:], self.runs.list_states()
        )

    def is_promising(self) -> bool:
        """Templates seldom prove a feedback loop of real states with no energy and no switch."""
        system = self.obligation.system
        real_count = sum(term.sort == "real" for term in self.obligation.state_terms)
        policy_terms = collect_subterms(system.policy_terms)
        return (
            real_count < 2
            or not system.problem.actions
            or any(term.operator in COMPARISONS for term in policy_terms)
            or not all(map(is_linear, self._conserved_quantities))
        )

    def list_mode_ranges(self) -> dict[int, range]:
        """Return the values of each coordinate that is a boolean or has few integer values."""
        ranges = {}
        for index, term in enumerate(self.obligation.state_terms):
            low, high = self.obligation.analysis.invariant_bounds.get_endpoints(term)
            if term.sort != "real" and 0 < high - low < _MAX_MODE_COUNT:
                ranges[index] = range(math.ceil(low), math.floor(high) + 1)
        return ranges

    def _list_cases(self) -> list[Clause]:
        """Return the exemptions that restrict a template to one mode, or to one side of a guard."""
        cases: list[Clause] = []
        mode_ranges = self.list_mode_ranges()
        for index, values in mode_ranges.items():
            for value in values:
                sides = [sign for sign in (-1, 1) if value + sign in values]
                others = [
                    add_constant(make_linear({index: sign}), -sign * value - 1) for sign in sides
                ]
                cases.append(tuple(map(Inequality, others)))
        for guard in () if self.flow_states else self.guards:
            if not all(set(part.factors) <= mode_ranges.keys() for part in guard):
                for side in (guard, scale_polynomial(guard, -1)):
                    cases.append((Inequality(side, is_strict=True),))
        return list(dict.fromkeys(cases))

    def _list_drifts(self) -> tuple[list[Polynomial], list[Polynomial]]:
        """Return polynomials `x - rate*t`: some with ample rates, and some with the sampled ones.

        The ample rates bound, up to a step bound, the coordinates that intervals do not.
        """
        obligation, runs = self.obligation, self.runs
        clock = self.coordinates.index(obligation.system.clock)
        changes = np.diff(runs.states, axis=0)[runs.is_reached[1:]]
        has_clock = obligation.bound is not None or clock < len(self.units)
        if not has_clock or not changes.size or not (abs(changes) < _MAX_OFFSET).all():
            return [], []
        ample, tight = [], []
        for index, sign in product(range(len(self.units)), (-1, 1)):
            rate = float((sign * changes[:, index]).max())
            spread = float(abs(changes[:, index]).max())
            if index == clock or not spread:
                continue
            resolution = (abs(rate) or spread) / 1024
            bound = _round_upward(rate if rate.is_integer() else rate + resolution, resolution)
            # The samples may miss the slowest progress.
            rates = (bound, bound / 2, bound / 8) if bound < 0 else (bound,)
            tight += [make_linear({index: sign, clock: -value}) for value in rates]
            term = self.coordinates[index]
            if obligation.analysis.invariant_bounds.get_magnitude(term) > _MAX_OFFSET:
                ample.append(make_linear({index: sign, clock: -_round_upward(16 * spread, spread)}))
        return ample, tight

    def iter_stages(self, states: Array) -> Iterator[list[Template]]:
        """Yield templates that hold at `states`, which are in the order of their steps."""
        if not all(map(is_linear, self._conserved_quantities)):
            yield self._build_templates(self._conserved_quantities, [], states)
            # A level set may have several components, which a guard separates.
            if self.flow_states:
                yield self._build_templates([*self._conserved_quantities, *self.guards], [], states)
        ample_drifts, tight_drifts = self._list_drifts()
        bounds = [*self.units, *self.guards, *self._conserved_quantities]
        templates = self._build_templates(bounds, ample_drifts, states)
        yield templates
        if distances := self._stopping_distances:
            yield self._build_templates(self.units, ample_drifts + distances, states)
        drifts = ample_drifts + tight_drifts + distances
        if len(self.units) <= _MAX_OCTAGON_DIMENSION:
            bounds += [
                make_linear({first: 1, second: sign})
                for first, second in combinations(range(len(self.units)), 2)
                for sign in (-1, 1)
            ]
        previous_count = len(templates)
        templates = self._build_templates([*bounds, *self._run_equalities], drifts, states)
        if len(templates) > previous_count:
            yield templates
        linear = list(filter(is_linear, bounds))
        conditional = [
            template
            for case in self._list_cases()
            for template in self._build_templates(linear, [], states, case)
        ]
        if conditional:
            yield (templates + conditional)[:_MAX_TEMPLATE_COUNT]

    def _build_templates(
        self,
        two_sided: list[Polynomial],
        one_sided: list[Polynomial],
        states: Array,
        exemptions: Clause = (),
    ) -> list[Template]:
        """Where a polynomial is 0 is one of its offsets. Parallel polynomials share a template."""
        thresholds: dict[Polynomial, set[fmpq]] = {}
        negated = [scale_polynomial(polynomial, -1) for polynomial in two_sided]
        for polynomial in (*two_sided, *negated, *one_sided):
            variable_part, constant = split_constant(polynomial)
            if variable_part:
                factor = self._compute_normalizer(variable_part)
                direction = scale_polynomial(variable_part, factor)
                thresholds.setdefault(direction, set()).add(-constant * factor)
        applicable = states[~evaluate_clause(exemptions, states)]
        return [
            Template(polynomial, offsets, exemptions)
            for polynomial, values in thresholds.items()
            if (offsets := self._list_offsets(polynomial, values, applicable))
        ]

    def _is_integral(self, polynomial: Polynomial) -> bool:
        return all(
            part.coefficient.q == 1
            and all(
                factor < len(self.coordinates) and self.coordinates[factor].sort != "real"
                for factor in part.factors
            )
            for part in polynomial
        )

    def _compute_normalizer(self, polynomial: Polynomial) -> fmpq:
        """Return the factor that makes the coefficients small coprime integers, or at most 1."""
        factor = 1 / max(abs(part.coefficient) for part in polynomial)
        denominator = math.lcm(*(int((factor * part.coefficient).q) for part in polynomial))
        return factor * denominator if denominator <= 1_000 else factor

    def _list_offsets(
        self, polynomial: Polynomial, thresholds: set[fmpq], states: Array
    ) -> tuple[Offset, ...]:
        values, tolerances = evaluate_polynomial(polynomial, states)
        if self.flow_states:
            tolerances *= _INTEGRATION_TOLERANCE / SAMPLE_TOLERANCE
        if not (values < _MAX_OFFSET).all():
            return ()
        is_moderate = (values > -_MAX_OFFSET) & (tolerances < _MAX_OFFSET)
        values, tolerances = values[is_moderate], tolerances[is_moderate]
        offsets = {Offset(value, side) for value in thresholds for side in (False, True)}
        # With no sample, the ladder starts below every threshold.
        lowest = approximate_float(min(thresholds)) - 1
        minimum = (values - tolerances).max() if len(values) else lowest
        maximum = float(values.max()) if len(values) else lowest
        spread = float(np.ptp(values)) if len(values) else 0.0
        noise = 4 * tolerances.max(initial=SAMPLE_TOLERANCE)
        gaps = [
            abs(approximate_float(value) - maximum)
            for value in thresholds
            if value or len(polynomial) == 1
        ]
        gap = min((gap for gap in gaps if gap > noise), default=0.0)
        if spread <= noise:
            spread = gap or 1.0
        early_values = values[: len(values) * 9 // 10]
        is_growing = (
            len(early_values) >= _MIN_TREND_LENGTH and early_values.max() < minimum - spread / 32
        )
        multiples = _MARGINS if self.is_algebraic else _MARGINS[1:]
        margins = [margin * spread for margin in (_GROWTH_MARGINS if is_growing else multiples)]
        if not is_growing and 0 < gap < spread / 4:
            margins += [margin * gap for margin in _GUARD_MARGINS]
        offsets |= {Offset(_round_upward(maximum + margin, margin / 4)) for margin in margins}
        if self.is_algebraic:
            resolution = min(spread, max(abs(maximum), gap) or spread) / 2**20
            offsets.add(Offset(_round_upward(minimum, resolution)))
        if len(polynomial) == 1 and len(polynomial[0].factors) == 1:
            offsets |= self._list_interval_offsets(polynomial)
        if self._is_integral(polynomial):
            integers = {offset.value.floor() for offset in offsets}
            integers |= {value.floor() + shift for value in thresholds for shift in (-1, 1)}
            offsets = {Offset(fmpq(value)) for value in integers}
        return tuple(sorted(offset for offset in offsets if offset.value >= to_exact(minimum)))

    def _list_interval_offsets(self, polynomial: Polynomial) -> set[Offset]:
        """Return the bound of interval analysis on `x` or `-x`, which needs no proof."""
        (monomial,) = polynomial
        if monomial.factors[0] >= len(self.coordinates):
            return set()
        term = self.coordinates[monomial.factors[0]]
        low, high = self.obligation.analysis.invariant_bounds.get_endpoints(term)
        bound = high if monomial.coefficient > 0 else -low
        return {Offset(to_exact(bound))} if abs(bound) < _MAX_OFFSET else set()
