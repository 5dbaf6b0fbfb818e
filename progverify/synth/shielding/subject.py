"""The policy to shield, and the safety properties that its shield must enforce."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from progverify.check.plant.clip_abstraction import list_policy_readings
from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder, PlantObligation
from progverify.syntax import nodes
from progverify.syntax.traversal import walk_nodes
from progverify.syntax.typed import CLOCK, PlantProblem
from progverify.synth.shielding.proposals import (
    NameGenerator,
    Proposals,
    build_literal,
    convert_to_proposals,
)
from progverify.synth.shielding.template import Feature, GuardedAction, ShieldTemplate
from progverify.typecheck.loading import Policy, Spec
from progverify.typecheck.plant.problems import check_plant_problem

NO_PARAMETERS = np.empty((0, 0))


def build_first_obligation(problem: PlantProblem) -> PlantObligation:
    return ObligationBuilder(lower_exact(problem)).build_obligation(problem.properties[0])


def remove_requirements(spec: Spec) -> Spec:
    """`spec` without its properties and queries."""
    lines = (line for line in spec.lines if not isinstance(line, nodes.Requirement))
    return replace(spec, lines=tuple(lines))


class ShieldSubject:
    """Raises `InputError` if `policy` cannot be shielded in `spec`.

    A shield's proof does not read the policy, so the search proves shields round `stub`, which has
    the same readings and constant proposals.
    """

    def __init__(self, spec: Spec, policy: Policy) -> None:
        controller = policy.tree
        assert isinstance(controller, nodes.Controller)
        self.spec, self.problem = spec, check_plant_problem(spec, policy)
        names = NameGenerator((spec.lines, controller))
        self.proposals = convert_to_proposals(spec, controller, self.problem, names)
        self.stub = Proposals(
            tuple(
                nodes.Let(names.create_name("reading"), nodes.Name(symbol.name))
                for symbol in list_policy_readings(self.problem)
            ),
            {
                symbol.name: build_literal(
                    0 if symbol.type.is_numeric else (symbol.type.members or (False,))[0]
                )
                for symbol in (action.symbol for action in self.problem.actions)
            },
        )
        self.clamps = self.create_template((), ())
        # The `always` properties that read neither `t` nor the policy's memory, without any bound.
        self.safety_properties = [
            replace(line, bound=None)
            for line in spec.lines
            if isinstance(line, nodes.Property) and self._is_enforceable(line)
        ]
        if not self.safety_properties:
            raise InputError(
                f"{spec.name} has no property that a shield can enforce",
                hint="add `property NAME: always P`, where P reads neither `t` nor a memory",
            )

    @cached_property
    def unbounded_spec(self) -> Spec:
        """The spec, with no bound on the steps of the `safety_properties`."""
        unbounded = {prop.name: prop for prop in self.safety_properties}
        lines = (
            unbounded.get(line.name, line) if isinstance(line, nodes.Property) else line
            for line in self.spec.lines
        )
        return replace(self.spec, lines=tuple(lines))

    def create_template(
        self, guarded_actions: Sequence[GuardedAction], features: Sequence[Feature]
    ) -> ShieldTemplate:
        actions = self.problem.actions
        return ShieldTemplate(self.spec, actions, self.proposals, guarded_actions, features)

    def build_stub_problem(
        self, template: ShieldTemplate, parameters: Array, properties: Sequence[nodes.Property] = ()
    ) -> PlantProblem:
        """The shielded `stub`, with one property: the conjunction of `properties`.

        By default those are the `safety_properties`.
        """
        properties = properties or self.safety_properties
        prop, *others = properties
        if others:
            holds = tuple(line.hold for line in properties if line.hold)
            prop = replace(prop, hold=nodes.Chain(holds, ("and",) * len(others)))
        spec = replace(self.spec, lines=(*remove_requirements(self.spec).lines, prop))
        return check_plant_problem(spec, Policy("", template.build_policy(self.stub, parameters)))

    def _is_enforceable(self, prop: nodes.Property) -> bool:
        is_invariant = prop.operator is nodes.TemporalOperator.ALWAYS
        if not is_invariant or nodes.has_temporal_operator(prop.hold):
            return False
        try:
            self.build_stub_problem(self.clamps, NO_PARAMETERS, [prop])
        except InputError:  # It reads a memory of the policy.
            return False
        return nodes.Name(CLOCK.name) not in walk_nodes(prop.hold)
