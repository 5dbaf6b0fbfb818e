"""Decides the properties of a spec."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from progverify.api import arguments
from progverify.api.confidence import validate_confidence
from progverify.api.evidence_records import build_certificate, build_witness, get_policy_name
from progverify.check.certificates.claims import Claim
from progverify.check.certificates.subject import Subject, build_subject
from progverify.errors import InputError, Position, suggest_name
from progverify.floating_point import use_default_mode
from progverify.loading import Params, PolicyLike, SpecLike, as_spec, resolve_policy
from progverify.results import Result, Results, Witness
from progverify.syntax import nodes
from progverify.syntax.statement_printer import format_property
from progverify.syntax.typed import PlantProblem, Property, Query, SymbolKind
from progverify.syntax.typed_world import GridProblem, TransitionTable
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.loading import Policy, Spec
from progverify.workers.cluster import get_active_cluster
from progverify.workers.pool import run_ordered

if TYPE_CHECKING:
    from progverify.prove.scheduler import Decision

DEFAULT_TIMEOUT = 60.0
DEFAULT_TOLERANCE = 0.01
DEFAULT_CONFIDENCE = 0.99


@dataclass(frozen=True)
class _PropertyOutcome:
    decision: Decision[Any]
    notes: list[str] | None = None


# Takes a property and the start time from which its timeout is counted.
PropertyDecider = Callable[[Property, float], _PropertyOutcome]


def verify(
    spec: SpecLike,
    policy: PolicyLike | None = None,
    *,
    params: Params | None = None,
    properties: Collection[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    tolerance: float = DEFAULT_TOLERANCE,
    confidence: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Results:
    """Prove or refute the properties of a spec, and answer its queries.

    It returns a `Result` for each property, and then a `QueryResult` for each query. A result is
    truthy only if it is proved, so `all(verify(...))` tests that every property is, and that every
    query has a proved bound. With `confidence`, a "likely" result is truthy too.

    - `spec`: a `Spec`, a path, or a bundled name (see `list_specs`).
    - `policy`: a `Policy` or a path. The default is the spec's own.
    - `params`: values that override the spec's params, by name.
    - `properties`: the names of the properties and queries to verify. The default is all.
    - `timeout`: in seconds, for each property or query. After it, a property is "unknown".
    - `tolerance`: the relative width to which a query's interval is narrowed.
    - `confidence`: accepts statistical support at this level, as the verdict "likely". Without it,
      statistical intervals have the level 0.99 and their verdict is "unknown".
    - `seed`: seeds the randomized searches and the sampled runs.
    - `jobs`: the maximum number of cores. The default is all.
    """
    return Results(
        iter_verify(
            spec,
            policy,
            params=params,
            properties=properties,
            timeout=timeout,
            tolerance=tolerance,
            confidence=confidence,
            seed=seed,
            jobs=jobs,
        )
    )


def iter_verify(
    spec: SpecLike,
    policy: PolicyLike | None = None,
    *,
    params: Params | None = None,
    properties: Collection[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    tolerance: float = DEFAULT_TOLERANCE,
    confidence: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Iterator[Result]:
    """Verify a spec as `verify` does, but yield each `Result` as soon as it is decided."""
    timeout = arguments.validate_duration("timeout", timeout)
    if not (isinstance(tolerance, Real) and 0 < float(tolerance) < 1):
        message = f"tolerance must be a fraction between 0 and 1, not {tolerance!r}"
        raise InputError(message, hint="write 0.05 for 5%")
    level = DEFAULT_CONFIDENCE if confidence is None else validate_confidence(confidence)
    seed = arguments.validate_integer("seed", seed)
    core_count = arguments.resolve_core_count(jobs)
    spec = as_spec(spec, params)
    policy = resolve_policy(spec, policy)
    problem = build_problem(spec, policy)
    claims = _select_claims(spec, problem, properties)
    from progverify.prove.probabilities.uniform_runs import (
        add_uniform_runs,
        compute_reserved_seconds,
    )

    _load_kernels(problem, claims)
    subject = build_subject(spec, policy)
    create_decider: Any = _create_grid_decider if spec.is_grid else _create_plant_decider
    decide = None
    for claim in claims:
        start_time = time.monotonic()
        if isinstance(claim, Property):
            decide = decide or create_decider(problem, timeout, seed, core_count)
            outcome = decide(claim, start_time - compute_reserved_seconds(claim, timeout))
            decision = add_uniform_runs(
                problem, claim, outcome.decision, timeout, level, seed, core_count
            )
            seconds = time.monotonic() - start_time
            yield _build_result(
                spec, policy, subject, problem, claim, decision, seconds, outcome.notes
            )
        elif isinstance(claim, Query) and not claim.kind.is_probabilistic:
            from progverify.api.queries import build_query_result

            yield build_query_result(
                spec, policy, problem, claim, timeout, float(tolerance), seed, core_count
            )
        else:
            from progverify.api.probabilities import build_probabilistic_result
            from progverify.prove.probabilities.estimation import SamplingConfig

            config, accepts_likely = SamplingConfig(level, seed, core_count), confidence is not None
            yield build_probabilistic_result(
                spec, policy, problem, claim, timeout, float(tolerance), config, accepts_likely
            )


def _select_claims(
    spec: Spec, problem: PlantProblem | GridProblem, names: Collection[str] | None
) -> list[Claim]:
    """Return the claims with `names`, or else all in their declared order. Queries come last."""
    claims: list[Claim] = [*problem.properties, *problem.probability_bounds]
    if problem.probability_bounds:
        lines = (line for line in spec.lines if isinstance(line, nodes.Requirement))
        line_indices = {line.name: index for index, line in enumerate(lines)}
        claims.sort(key=lambda claim: line_indices[claim.name])
    claims_by_name = {claim.name: claim for claim in (*claims, *problem.queries)}
    if not claims_by_name:
        end_position = Position(spec.source, len(spec.source.text.rstrip()))
        example = "eventually solved" if spec.is_grid else "always ..."
        raise InputError(
            "this spec has no property to verify", end_position, f"add `property NAME: {example}`"
        )
    selected_names = [names] if isinstance(names, str) else list(names or claims_by_name)
    for name in selected_names:
        if name not in claims_by_name:
            hint = suggest_name(name, list(claims_by_name))
            raise InputError(f"{spec.name} has no property `{name}`", hint=hint)
    selected_claims = map(claims_by_name.__getitem__, selected_names)
    return sorted(selected_claims, key=lambda claim: isinstance(claim, Query))


def _load_kernels(problem: PlantProblem | GridProblem, claims: list[Claim]) -> None:
    """Load the portfolios' kernels before a timeout starts. Probabilities load their own."""
    has_query = any(
        isinstance(claim, Query) and not claim.kind.is_probabilistic for claim in claims
    )
    if not (has_query or any(isinstance(claim, Property) for claim in claims)):
        return
    if isinstance(problem, GridProblem):
        from progverify.check.explicit.loading import load_explicit_kernels

        load_explicit_kernels()
    # A property of an open loop seldom needs the compiled kernels, so its workers load them.
    elif has_query or problem.get_symbols(SymbolKind.STATE, SymbolKind.MEMORY):
        from progverify.prove.plant.methods import load_engines

        load_engines()


def build_results_from_proofs(
    spec: Spec, policy: Policy, proofs: Mapping[str, Any]
) -> list[Result]:
    """Convert `proofs`, the (decision, seconds) found for `policy` by synthesis, to results."""
    problem, subject = build_problem(spec, policy), build_subject(spec, policy)
    return [
        _build_result(spec, policy, subject, problem, prop, *proofs[prop.name])
        for prop in problem.properties
    ]


@use_default_mode()
def _build_result(
    spec: Spec,
    policy: Policy | None,
    subject: Subject,
    problem: PlantProblem | GridProblem,
    prop: Property,
    decision: Decision[Any],
    seconds: float,
    notes: list[str] | None = None,
) -> Result:
    judgement = decision.judgement
    verdict: Any = judgement.verdict.value
    witness = build_witness(spec, policy, problem, judgement.trace)
    result = Result(
        spec=spec.name,
        policy=get_policy_name(policy, subject),
        property=prop.name,
        claim=format_property(prop.syntax),
        verdict=verdict,
        scope=judgement.explanation,
        method=decision.method,
        seconds=round(seconds, 4),
        # A `reachable` property is refuted by a proof, so its witness is empty.
        counterexample=(witness or Witness({}, [])) if verdict == "refuted" else None,
        example=witness if verdict == "proved" else None,
        notes=notes,
        certificate=(
            build_certificate(subject, problem, prop, judgement) if verdict == "proved" else None
        ),
        subject=subject,
    )
    if not (runs := decision.diagnosis and decision.diagnosis.uniform_runs):
        return result
    return replace(
        result,
        confidence=runs.confidence,
        runs=runs.run_count,
        passed_runs=runs.passed_count,
        undecided_runs=runs.undecided_count,
        max_failure_rate=runs.max_failure_rate,
    )


def verify_many(
    pairs: Iterable[tuple[SpecLike, PolicyLike | None]], *, jobs: int | None = None, **settings: Any
) -> Iterator[Result | InputError]:
    """Verify several (spec, policy) pairs in parallel, and yield their results in order.

    An invalid pair yields its `InputError` instead of raising it, and the other pairs continue.

    - `pairs`: a policy of None stands for the spec's own.
    - `jobs`: the maximum number of cores. The default is all.
    - `settings`: the other keyword arguments of `verify`, which apply to every pair.
    """

    def verify_pair(spec: SpecLike, policy: PolicyLike | None) -> Iterator[Result | InputError]:
        try:
            yield from iter_verify(spec, policy, jobs=jobs, **settings)
        except InputError as error:
            yield error

    def create_cluster_task(
        spec: SpecLike, policy: PolicyLike | None
    ) -> Callable[[], Iterable[Any]]:
        """Load the pair in this process, as a cluster's workers may not have the files."""
        try:
            spec = as_spec(spec, None)
            return partial(verify_pair, spec, resolve_policy(spec, policy))
        except InputError as error:
            return partial(list, [error])

    pairs = list(pairs)
    core_count = arguments.resolve_core_count(jobs)
    # The portfolio for one controller already uses several cores.
    are_all_grids = all(spec.is_grid for spec, _ in pairs if isinstance(spec, Spec))
    # A single pair stays here, so that its branch and bound can use the whole cluster.
    uses_cluster = get_active_cluster() is not None and len(pairs) > 1
    tasks = [
        create_cluster_task(*pair) if uses_cluster else partial(verify_pair, *pair)
        for pair in pairs
    ]
    return run_ordered(
        tasks, core_count if are_all_grids else max(core_count // 4, 1), allow_cluster=uses_cluster
    )


def _create_plant_decider(
    problem: PlantProblem, timeout: float, seed: int, core_count: int
) -> PropertyDecider:
    from progverify.prove.plant.diagnosis import decide_and_diagnose
    from progverify.prove.plant.portfolio import PlantPortfolio

    plant_portfolio = PlantPortfolio(problem, timeout, seed, core_count)
    return lambda prop, start_time: _PropertyOutcome(
        decide_and_diagnose(plant_portfolio, prop, start_time)
    )


def _create_grid_decider(
    problem: GridProblem, timeout: float, seed: int, core_count: int
) -> PropertyDecider:
    @cache
    def get_coverage_notes() -> list[str] | None:
        from progverify.prove.grid import transition_coverage

        coverage_timeout = min(transition_coverage.COVERAGE_TIMEOUT, timeout / 10)
        return (
            transition_coverage.analyze_transition_coverage(problem, coverage_timeout, seed)
            if isinstance(problem.policy, TransitionTable)
            else None
        )

    @use_default_mode()
    def decide(prop: Property, start_time: float) -> _PropertyOutcome:
        from progverify.prove.grid import portfolio

        coverage_notes = get_coverage_notes()
        return _PropertyOutcome(
            portfolio.decide_grid_property(problem, prop, start_time + timeout, seed, core_count),
            coverage_notes,
        )

    return decide
