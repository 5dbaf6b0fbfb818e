"""Derives from a spec the ordinary property that states one bound, and decides it."""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from progverify.errors import Source
from progverify.prove.scheduler import Decision, MethodTask, RacingScheduler, decide_with_tasks
from progverify.syntax import nodes
from progverify.syntax.parser import parse_spec
from progverify.syntax.statement_printer import format_property
from progverify.syntax.traversal import transform_tree, walk_nodes
from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.loading import Policy, Spec
from progverify.workers.process_group import WorkerTask


@dataclass(frozen=True)
class Claim:
    """The property `prop` of `problem`, which is the typed form of `spec` and a policy."""

    spec: Spec
    problem: PlantProblem | GridProblem
    prop: Property
    # Identifies the claim in a message.
    description: str


@dataclass(frozen=True)
class Attempt:
    claim: Claim
    decision: Decision[Any]


def derive_claim(
    spec: Spec, policy: Policy | None, name: str, formula: str, origin: nodes.Node
) -> Claim:
    """Return `formula` as the property of a new file that uses `spec`.

    The property is called `name`, followed by underscores if `spec` has that name already. A
    certificate embeds the new file beside the others, so `recheck` needs nothing about queries.
    An expression that `formula` repeats from `origin` keeps its position there, for messages.
    """
    names = {line.name for line in spec.lines if isinstance(line, nodes.Requirement)}
    while name in names:
        name += "_"
    file_name = "".join(filter(lambda c: c.isalnum() or c in "._-", Path(spec.source.name).name))
    source = Source(f"<{name}>", f'use "{file_name or "spec"}"\nproperty {name}: {formula}\n')
    use_line, property_line = parse_spec(source).statements
    assert isinstance(use_line, nodes.Use)
    originals = {node: node for node in walk_nodes(origin) if isinstance(node, nodes.Expr)}
    property_line = transform_tree(property_line, originals.get)
    # Each override is one line, and follows those of every file.
    file_line_count = len(spec.lines) - len(spec.overrides)
    lines = (*spec.lines[:file_line_count], property_line, *spec.lines[file_line_count:])
    derived = replace(spec, source=source, lines=lines, uses=((use_line, spec.source), *spec.uses))
    problem = build_problem(derived, policy)
    prop = next(prop for prop in problem.properties if prop.name == name)
    return Claim(derived, problem, prop, format_property(prop.syntax))


def decide_claim(claim: Claim, timeout: float, seed: int, core_count: int | None) -> Attempt:
    start_time = time.monotonic()
    if isinstance(claim.problem, GridProblem):
        from progverify.prove.grid.portfolio import decide_grid_property

        deadline = start_time + timeout
        return Attempt(
            claim, decide_grid_property(claim.problem, claim.prop, deadline, seed, core_count)
        )
    from progverify.prove.plant.portfolio import PlantPortfolio

    portfolio = PlantPortfolio(claim.problem, timeout, seed, core_count)
    return Attempt(claim, portfolio.decide_property(claim.prop, start_time))


class BoundSpecialist:
    """Tries a bound on a plant with only the methods that are tight for a linear loop.

    They take several times as long in the portfolio's race.
    """

    def __init__(self, claim: Claim) -> None:
        from progverify.check.plant.proof_rules import PlantProofRules
        from progverify.model.plant.lowering import lower_exact
        from progverify.model.plant.obligations import ObligationBuilder
        from progverify.prove.plant.saturation import is_saturation_applicable

        assert isinstance(claim.problem, PlantProblem)
        builder = ObligationBuilder(lower_exact(claim.problem))
        self._claim, self._rules = claim, PlantProofRules(builder, claim.prop)
        self.is_saturated = is_saturation_applicable(builder.build_obligation(claim.prop))

    @staticmethod
    def is_applicable(problem: PlantProblem | GridProblem) -> bool:
        """The side goals of an `assume` or a `done` need other methods."""
        return isinstance(problem, PlantProblem) and not (
            problem.all_assumptions or problem.done_conditions
        )

    def decide_claim(self, timeout: float, seed: int, core_count: int | None) -> Attempt:
        from progverify.prove.plant import handover, peak_to_peak, saturation
        from progverify.prove.plant.methods import ProofMethod

        methods: list[ProofMethod] = [peak_to_peak.prove_by_peak_to_peak_bound]
        if self.is_saturated:
            methods += [saturation.prove_by_saturation_bounds, handover.prove_by_handover]

        def build_tasks(checker: Any) -> list[MethodTask]:
            return [WorkerTask(partial(method, checker, seed)) for method in methods]

        scheduler = RacingScheduler(time.monotonic() + timeout, core_count)
        return Attempt(self._claim, decide_with_tasks(self._rules, scheduler, build_tasks))
