"""The proof methods that search among templates: invariants, rankings and recurrent sets."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Clause, PlantChoices, PolynomialInvariant, RecurrentSet
from progverify.check.plant.algebraic.flows import list_flow_equations
from progverify.check.plant.algebraic.invariants import encode_entry_state, needs_ranking
from progverify.check.plant.algebraic.recurrent_sets import (
    check_recurrent_set,
    format_coordinate,
    format_set_exit,
    is_refutable_by_recurrent_set,
)
from progverify.check.plant.algebraic.step_queries import StepQueries
from progverify.check.plant.checker import PlantChecker
from progverify.check.smt_solver import SatResult
from progverify.domains.intervals import Array
from progverify.domains.smtlib import format_and, format_or, make_constant
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.findings import UnboundedStates
from progverify.prove.plant.algebraic.houdini import QUERY_TIMEOUT, Houdini
from progverify.prove.plant.algebraic.ranking import iter_ranking_attempts
from progverify.prove.plant.algebraic.sampling import SampledRuns, Sampler, list_step_terms
from progverify.prove.plant.algebraic.spacer import find_spacer_templates
from progverify.prove.plant.algebraic.templates import Template, TemplateGenerator
from progverify.prove.plant.counterexamples import choices_from_floats
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.process_group import lower_priority

MAX_STATE_COUNT, MAX_TERM_COUNT = 10, 600
_RUN_COUNT, _STEP_COUNT, _FLOW_STEP_COUNT = 96, 128, 32
# A recurrent set is sought for this many runs, from each of these steps on.
_RECURRENT_RUN_COUNT = 3
_ENTRY_STEPS = (0, 16, 96)
# After this many seconds of CPU time, other methods get priority.
_PRIORITY_TIMEOUT = 2.5
# In seconds per query.
_CHECK_TIMEOUT = 10.0
_MAX_MAGNITUDE = 2**64
# The search ends once this many stages have ruled out every failure except an overflow.
_MAX_OVERFLOW_COUNT = 2

# A search yields None wherever another may take its turn.
type _Attempts = Iterator[EvidenceReport | ProgressReport | None]


def is_template_search_applicable(obligation: PlantObligation) -> bool:
    cone = list_step_terms(obligation)
    return (
        0 < len(obligation.state_terms) <= MAX_STATE_COUNT
        and sum(len(term.value) if term.operator == "dot" else 1 for term in cone) <= MAX_TERM_COUNT
    )


def _format_bounded_violation(queries: StepQueries, clauses: list[Clause]) -> str:
    """A violation in a state that is too small to cause an overflow."""
    limit = make_constant(_MAX_MAGNITUDE)
    coordinates = [
        queries.current.encode_monomial((index,))
        for index in range(len(queries.obligation.state_terms))
    ]
    is_small = [
        queries.solver.format_relation("<=", side, limit)
        for value in coordinates
        for side in (value, -value)
    ]
    return format_and([queries.format_violation(clauses), *is_small])


def _explain_overflow(queries: StepQueries, clauses: list[Clause]) -> UnboundedStates:
    limit = make_constant(_MAX_MAGNITUDE)
    names = []
    for index, term in enumerate(queries.obligation.state_terms):
        value = queries.current.encode_monomial((index,))
        is_large = format_or(
            queries.solver.format_relation("<", limit, side) for side in (value, -value)
        )
        formula = format_and([queries.current.format_clauses(clauses), is_large])
        if queries.encoding.check_formula(formula, 0) is not SatResult.UNSAT:
            names.append(format_coordinate(term))
    return UnboundedStates(tuple(names))


def _iter_proof_stages(generator: TemplateGenerator) -> Iterator[list[Template]]:
    yield from generator.iter_stages(generator.runs.list_states())
    if generator.is_promising() and (templates := find_spacer_templates(generator.obligation)):
        yield templates


def _iter_proof_attempts(checker: PlantChecker, generator: TemplateGenerator) -> _Attempts:
    obligation = checker.obligation
    entry = encode_entry_state(obligation, QUERY_TIMEOUT)
    may_overflow = any(
        term.is_rounded and obligation.analysis.invariant_bounds.get_magnitude(term) == math.inf
        for term in obligation.cone_of_influence
    )
    format_failure = _format_bounded_violation if may_overflow else StepQueries.format_violation
    overflow_count = 0
    for templates in _iter_proof_stages(generator):
        yield None
        with suppress(EvidenceRejectedError):
            houdini = Houdini(generator, templates)
            if (clauses := houdini.find_invariant(entry, format_failure)) is None:
                continue
            queries = houdini.queries
            result = queries.encoding.check_formula(queries.format_violation(clauses))
            is_liveness = needs_ranking(obligation)
            rankings = iter_ranking_attempts(generator, queries, clauses) if is_liveness else [()]
            for ranking in rankings:
                if ranking is None:
                    yield None
                elif result is SatResult.SAT:
                    yield ProgressReport("template invariant", _explain_overflow(queries, clauses))
                    overflow_count += 1
                    if overflow_count == _MAX_OVERFLOW_COUNT:
                        return
                    break
                else:
                    proof = PolynomialInvariant(tuple(clauses), ranking)
                    method = "ranking function" if is_liveness else "template invariant"
                    yield EvidenceReport(method, checker.check_proof(proof, _CHECK_TIMEOUT))


def _list_prefixes(checker: PlantChecker, runs: SampledRuns) -> list[tuple[PlantChoices, Array]]:
    """Return the starts of runs that stay pending with constant inputs, with their later states."""
    problem = checker.obligation.system.problem
    is_constant = (runs.inputs == runs.inputs[0]).all(axis=(0, 2))
    prefixes = []
    # The solver cannot follow a flow, so the set must hold its start.
    for entry_step in (0,) if list_flow_equations(checker.obligation) else _ENTRY_STEPS:
        if entry_step >= len(runs.states):
            break
        candidates = np.flatnonzero(is_constant & runs.is_pending[entry_step:].all(axis=0))
        # The most frequent inputs are the corners of their ranges.
        keys = [
            tuple(runs.inputs[0, run]) if problem.inputs else tuple(runs.states[0, run])
            for run in candidates
        ]
        for key, _ in Counter(keys).most_common(_RECURRENT_RUN_COUNT):
            run = candidates[keys.index(key)]
            start = [runs.starts[choice.symbol.name][run] for choice in problem.start_choices]
            inputs = runs.inputs[0, run].tolist()
            prefix = choices_from_floats(problem, start, [inputs] * (entry_step + 1))
            prefixes.append((prefix, runs.states[entry_step:, run]))
    return prefixes


def _iter_refutation_attempts(checker: PlantChecker, generator: TemplateGenerator) -> _Attempts:
    """Try the first stage of templates on every prefix, and then the next."""
    prefixes = (
        _list_prefixes(checker, generator.runs) if is_refutable_by_recurrent_set(checker) else []
    )
    stages = [generator.iter_stages(states) for _, states in prefixes]
    for template_lists in zip_longest(*stages):
        for (prefix, _), templates in zip(prefixes, template_lists, strict=True):
            report = None
            with suppress(EvidenceRejectedError):
                houdini = Houdini(generator, templates or [], prefix.inputs[-1])
                entry = encode_entry_state(checker.obligation, QUERY_TIMEOUT, prefix)
                if (clauses := houdini.find_invariant(entry, format_set_exit)) is not None:
                    clauses = houdini.minimize_clauses(clauses, format_set_exit)
                    evidence = RecurrentSet(prefix, tuple(clauses))
                    checked = check_recurrent_set(checker, evidence, _CHECK_TIMEOUT)
                    report = EvidenceReport("recurrent set", checked)
            yield report


def _interleave_attempts(searches: list[_Attempts]) -> _Attempts:
    """Always continue the search that has used the least CPU time."""
    seconds = dict.fromkeys(searches, 0.0)
    while seconds:
        search = min(seconds, key=seconds.__getitem__)
        start_time = time.process_time()
        try:
            # Sampled runs may overflow.
            with np.errstate(all="ignore"):
                report = next(search)
            yield report
            seconds[search] += time.process_time() - start_time
        except StopIteration:
            del seconds[search]


def decide_by_templates(checker: PlantChecker, seed: int) -> ReportStream:
    obligation = checker.obligation
    start_time = time.process_time()
    sampler = Sampler(obligation, seed)
    is_flow = bool(list_flow_equations(obligation))
    runs = sampler.sample_runs(_RUN_COUNT, _FLOW_STEP_COUNT if is_flow else _STEP_COUNT)
    # The integration of a flow is too inexact to show a violation.
    if (runs.has_violation and not is_flow) or not runs.is_reached.any():
        return
    generator = TemplateGenerator(sampler, runs, seed)
    if obligation.is_invariant and not generator.is_promising():
        lower_priority()
    searches = [
        iter_attempts(checker, generator)
        for iter_attempts in (_iter_refutation_attempts, _iter_proof_attempts)
    ]
    for report in _interleave_attempts(searches):
        if report:
            yield report
        if isinstance(report, EvidenceReport):
            return
        if time.process_time() > start_time + _PRIORITY_TIMEOUT:
            lower_priority()
