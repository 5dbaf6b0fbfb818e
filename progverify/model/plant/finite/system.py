"""The slice of a transition system that some terms depend on, with finite choices.

History becomes ordinary state, and the clock wraps around if the terms permit that. All terms are
in a new factory, because certificates depend on the order of the original system's terms.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from progverify.domains.exact import EXACT, PrecisionError
from progverify.model.clock_saturation import find_clock_cycle
from progverify.model.plant.finite import NotFiniteError
from progverify.model.plant.finite.choices import (
    FiniteChoice,
    enumerate_choice,
    is_continuous,
    partition_choice,
    partition_table_draw,
)
from progverify.model.plant.finite.cuts import CutAnalysis
from progverify.model.plant.finite.rewriting import (
    TermRewriter,
    build_defined_condition,
    build_undefined_condition,
)
from progverify.model.plant.finite.value_sets import ValueAnalysis, get_choice
from progverify.model.plant.input_distribution import (
    MAX_INPUT_COMBINATIONS,
    count_input_combinations,
)
from progverify.model.plant.interval_analysis import IntervalAnalysis
from progverify.model.terms import Sort, Term, TermFactory, collect_subterms
from progverify.syntax.machine_nodes import TRANSITION_CHOICE_NAME


class Sampling(Enum):
    """The choices that are random, and so never take a value of probability zero."""

    NONE = auto()
    INPUTS = auto()
    ALL = auto()


@dataclass(frozen=True)
class StateVariable:
    # A name for display, which need not be unique.
    name: str
    # It reads only the start choices.
    initial_value: Term
    next_value: Term
    # Sound at every step, and possibly infinite.
    bounds: tuple[float, float]


class FiniteSystem:
    """A run draws `start_choices` that meet `start_condition`. Unless `start_fault` is true, each
    step then draws `inputs` that meet `assumption`, and updates `variables`.

    The keys of those three are `var` terms. Raises `NotFiniteError` if a choice that `roots` depend
    on has infinitely many alternatives. The variables may still take infinitely many values.
    If `rounds_table`, a machine's probabilities are rounded, so no proof may depend on them.
    """

    def __init__(
        self,
        analysis: IntervalAnalysis,
        roots: Collection[Term],
        sampling: Sampling,
        rounds_table: bool = False,
    ) -> None:
        self.source = source = analysis.system
        self._bounds, self.sampling = analysis.invariant_bounds, sampling
        self._rounds_table = rounds_table
        if source.problem.flow:
            raise NotFiniteError("a `flow` has continuous time")
        if sampling is not Sampling.NONE and source.problem.simulator:
            raise NotFiniteError("a simulator's readings have no known probabilities")
        if sampling is Sampling.ALL and count_input_combinations(source.problem) is None:
            raise NotFiniteError(
                "the inputs that an `assume` reads are real, or have more than"
                f" {MAX_INPUT_COMBINATIONS:,} combinations, so they are not sampled uniformly"
            )
        # Whether some choice lacks a value of probability zero that `roots` distinguish.
        self.omits_null_values = False
        start_conditions, assumptions = [source.start_condition], list[Term]()
        for conjunct in _iter_conjuncts(source.assumption):
            reads_only_params = source.params.issuperset(
                term for term in self._collect_live_terms([conjunct]) if term.operator == "var"
            )
            (start_conditions if reads_only_params else assumptions).append(conjunct)
        live_terms = self._collect_live_terms([*roots, *assumptions])
        self._state_terms = list(filter(source.is_state_term, live_terms))
        start_terms = collect_subterms(
            [*start_conditions, *(term for term in self._state_terms if term.operator == "var")],
            self._list_initial_sources,
        )
        used_terms = sorted({*live_terms, *start_terms}, key=lambda term: term.index)
        self._values = ValueAnalysis(
            source, self._bounds, source.compute_cone_of_influence(used_terms)
        )
        self._cut_analysis = CutAnalysis(self._values, used_terms, roots)

        self.terms = terms = TermFactory(EXACT)
        self._is_first_step = terms.make_variable("first step", "bool")
        self._start_rewriter = TermRewriter(terms, self._rewrite_start_leaf)
        # Returns the term of this system for a subterm of `roots`.
        self.rewrite_term = TermRewriter(terms, self._rewrite_step_leaf).rewrite_term
        self.start_choices = {
            self._start_rewriter.rewrite_term(term): self._list_alternatives(term)
            for term in start_terms
            if get_choice(source, term)
        }
        self.inputs = {
            self._make_variable(term): self._list_alternatives(term)
            for term in live_terms
            if term in source.inputs
        }
        self.start_condition = terms.conjoin(
            build_defined_condition(terms, self._start_rewriter.rewrite_term(condition))
            for condition in start_conditions
        )
        self.assumption = terms.conjoin(
            build_defined_condition(terms, self.rewrite_term(condition))
            for condition in assumptions
        )
        other_terms = [term for term in self._state_terms if term is not source.clock]
        self._clock_cycle = find_clock_cycle(
            [*roots, *assumptions, *map(source.get_next_term, other_terms)],
            source.clock,
            self._bounds.get_magnitude,
        )
        self.variables = dict(self._iter_variables())
        self.start_fault = build_undefined_condition(
            terms, [variable.initial_value for variable in self.variables.values()]
        )

    @property
    def counts_steps(self) -> bool:
        """Whether the state has the step number, and so never repeats."""
        return self._clock_cycle is None

    @cached_property
    def is_discrete(self) -> bool:
        """Whether each variable is an integer or a boolean, or is known to have few values."""
        return all(
            self._get_sort(term) != "real"
            or term in self._cut_analysis.continuous_terms
            or self._values.get_values(term) is not None
            for term in self._state_terms
        )

    def _collect_live_terms(self, roots: Collection[Term]) -> list[Term]:
        """Return the cone of influence of `roots`, without what only initial values depend on."""
        source = self.source

        def list_next_sources(leaf: Term) -> tuple[Term, ...]:
            return source.get_leaf_sources(leaf)[-1 if leaf in source.registers else 0 :]

        return collect_subterms(roots, list_next_sources)

    def _list_initial_sources(self, leaf: Term) -> tuple[Term, ...]:
        return self.source.get_leaf_sources(leaf)[:-1]

    def _list_alternatives(self, term: Term) -> FiniteChoice:
        choice = get_choice(self.source, term)
        assert choice is not None
        if not is_continuous(choice):
            return enumerate_choice(choice, self.sampling is Sampling.ALL)
        cuts = self._cut_analysis.cuts[term]
        if self.sampling is Sampling.ALL and choice.symbol.name == TRANSITION_CHOICE_NAME:
            return partition_table_draw(choice, cuts, self._rounds_table)
        try:
            cells = partition_choice(choice, cuts)
        except PrecisionError:
            message = f"`{choice.symbol.name}` is compared with a value too near its range's end"
            raise NotFiniteError(message) from None
        is_sampled = self.sampling is Sampling.ALL or (
            self.sampling is Sampling.INPUTS and term in self.source.inputs
        )
        self.omits_null_values |= is_sampled and bool(cells.null_values)
        return cells.drop_null_values() if is_sampled else cells

    def _get_sort(self, term: Term) -> Sort:
        return "int" if self._values.is_integer(term) else term.sort

    def _make_variable(self, term: Term) -> Term:
        return self.terms.make_variable(term.index, self._get_sort(term))

    def _rewrite_start_leaf(self, leaf: Term) -> Term:
        if sources := self._list_initial_sources(leaf):
            return self._start_rewriter.rewrite_term(sources[0])
        return self.terms.make_variable(f"start {leaf.index}", self._get_sort(leaf))

    def _rewrite_step_leaf(self, leaf: Term) -> Term:
        variable = self._make_variable(leaf)
        if leaf.operator != "prev":
            return variable
        # Before step 0, a signal has its value at step 0.
        return self.terms.make_ite(self._is_first_step, self.rewrite_term(leaf.value[0]), variable)

    def _iter_variables(self) -> Iterator[tuple[Term, StateVariable]]:
        source, terms = self.source, self.terms
        if any(term.operator == "prev" for term in self._state_terms):
            yield self._is_first_step, StateVariable("first_step", terms.true, terms.false, (0, 1))
        for term in self._state_terms:
            next_value = self.rewrite_term(source.get_next_term(term))
            low, high = self._bounds.get_endpoints(term)
            if term.operator == "prev":
                signal, steps = term.value
                name = f"prev{steps}_{_get_signal_name(signal)}"
                initial_value = terms.false if term.sort == "bool" else terms.make_constant(0)
                low, high = min(low, 0), max(high, 0)
            else:
                name, initial_value = term.value, self._start_rewriter.rewrite_term(term)
            if term is source.clock and (cycle := self._clock_cycle):
                high = cycle.start + cycle.period - 1
                is_last = terms.make_comparison(
                    "eq", self._make_variable(term), terms.make_constant(high)
                )
                next_value = terms.make_ite(is_last, terms.make_constant(cycle.start), next_value)
            yield (
                self._make_variable(term),
                StateVariable(name, initial_value, next_value, (low, high)),
            )


def _iter_conjuncts(condition: Term) -> Iterator[Term]:
    stack = [condition]
    while stack:
        if (term := stack.pop()).operator == "and":
            stack += reversed(term.arguments)
        else:
            yield term


def _get_signal_name(signal: Term) -> str:
    variable = signal.arguments[0] if signal.operator == "read" else signal
    return str(variable.value) if variable.operator == "var" else "signal"
