"""Explicit-state model checking of a finite plant, and the replay of the run that it finds."""

from dataclasses import replace
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import ExplicitStateProof, PlantChoices
from progverify.check.explicit.exploration import Exploration, explore_states
from progverify.check.explicit.graph import MAX_STATES
from progverify.check.explicit.violations import GraphRun, find_violating_run
from progverify.check.obligations import CheckedEvidence, ObligationKind, build_termination_property
from progverify.check.plant.explicit_models import FinitePlant
from progverify.check.plant.replay import PlantTrace, replay_plant_run
from progverify.domains.exact import ExactNumber, to_exact
from progverify.model.monitor import compile_monitor
from progverify.model.plant.finite.system import Sampling
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.syntax.events import select_event
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import Choice
from progverify.syntax.typed_formulas import derive_property
from progverify.syntax.typed_logic import TRUE

if TYPE_CHECKING:
    from progverify.check.plant.checker import PlantChecker

# The reference semantics replays this many steps in about a minute.
_MAX_REPLAYED_STEPS = 500_000
# States that the property does not depend on get this many more steps to repeat.
_LOOP_CLOSING_STEPS = 256


class ExplicitStateChecker:
    """Raises `EvidenceRejectedError` if a choice has infinitely many alternatives."""

    def __init__(self, checker: PlantChecker) -> None:
        self._checker, obligation = checker, checker.obligation
        self._problem = obligation.system.problem
        self._is_almost_sure = compile_monitor(checker.prop).is_almost_sure and obligation.must_stop
        sampling = Sampling.INPUTS if self._is_almost_sure else Sampling.NONE
        self.plant = FinitePlant(obligation, sampling)

    def check_states(self, max_states: int | None) -> CheckedEvidence[PlantTrace]:
        """Return the proof, or else a replayed run that decides the obligation."""
        model, max_states = self.plant.model, max_states or MAX_STATES
        exploration = explore_states(model, max_states, stops_at_violation=True)
        if run := find_violating_run(exploration.graph, model.condition, self._is_almost_sure):
            return self._replay_run(exploration, run, min(max_states, _MAX_REPLAYED_STEPS))
        if self.plant.system.omits_null_values:
            self._exclude_faults(max_states)
        return CheckedEvidence(self._checker.kind, ExplicitStateProof())

    def _exclude_faults(self, max_states: int) -> None:
        """A fault before the goal refutes `almost surely` even if it has probability zero."""
        prop = self._checker.prop
        assert prop.goal is not None
        invariant = derive_property(prop, TemporalOperator.ALWAYS, TRUE)
        problem = replace(
            select_event(self._problem, invariant),
            done_conditions=(prop.goal, *self._problem.done_conditions),
        )
        obligation = ObligationBuilder(lower_exact(problem)).build_obligation(invariant)
        model = FinitePlant(obligation, Sampling.NONE).model
        if find_violating_run(explore_states(model, max_states, True).graph, model.condition):
            raise EvidenceRejectedError("an input of probability zero leads to a fault")

    def _replay_run(
        self, exploration: Exploration, run: GraphRun, max_steps: int
    ) -> CheckedEvidence[PlantTrace]:
        checker, bound = self._checker, self.plant.model.condition.bound
        step_count = max(len(run.prefix) + len(run.cycle) - 1, 1)
        if run.cycle:
            history_length = len(run.cycle) + self._problem.history_depth
            step_count += history_length + _LOOP_CLOSING_STEPS
            step_count = step_count if bound is None else bound + 1
        if step_count > max_steps:
            raise EvidenceRejectedError(f"a failing run has more than {max_steps:,} steps")
        choices = self._decode_run(exploration, run, step_count)
        if self._is_almost_sure and self._has_positive_probability(choices):
            return CheckedEvidence(
                checker.kind, ExplicitStateProof(), self._replay_closed_run(choices, run)
            )
        try:
            return checker.replay_run(choices)
        except EvidenceRejectedError:
            is_open_lasso = run.cycle and bound is None and not self._is_almost_sure
            if not is_open_lasso or checker.kind is not ObligationKind.PROPERTY:
                raise
        return CheckedEvidence(
            checker.kind, ExplicitStateProof(), self._replay_open_lasso(choices, run)
        )

    def _decode_run(self, exploration: Exploration, run: GraphRun, step_count: int) -> PlantChoices:
        """A choice that no edge records does not matter, and gets a value from its range."""
        system, problem = self.plant.system, self._problem
        start_records, *prefix_records = map(exploration.get_records, run.prefix)
        start = _select_defaults(problem.start_choices)
        start_names = [choice.symbol.name for choice in system.start_choices.values()]
        start.update(zip(start_names, start_records, strict=True))
        defaults = _select_defaults(problem.inputs)
        input_names = [choice.symbol.name for choice in system.inputs.values()]
        # A run with a fault at the start has no step in the graph.
        cycle_records = list(map(exploration.get_records, run.cycle)) or [[]]
        records = chain(prefix_records, cycle(cycle_records))
        inputs = tuple(
            defaults | dict(zip(input_names, values, strict=False))
            for values in islice(records, step_count)
        )
        return PlantChoices(start, inputs)

    def _has_positive_probability(self, choices: PlantChoices) -> bool:
        return all(
            choices.start[choice.symbol.name] not in choice.null_values
            for choice in self.plant.system.start_choices.values()
        )

    def _replay_closed_run(self, choices: PlantChoices, run: GraphRun) -> PlantTrace:
        """Replay a run of positive probability that ends, or whose cycle no input leaves."""
        checker = self._checker
        try:
            trace = replay_plant_run(
                self._problem,
                checker.prop,
                choices,
                checker.history_length,
                False,
                is_probable=True,
            )
        except EvidenceRejectedError:
            if not run.cycle:
                raise
            trace = self._replay_open_lasso(choices, run)
        if not (run.cycle and self.plant.system.inputs):
            return trace
        note = f"; from step {len(run.prefix) - 1} on, the goal has probability zero"
        return replace(trace, reason=trace.reason + note)

    def _replay_open_lasso(self, choices: PlantChoices, run: GraphRun) -> PlantTrace:
        """Replay one turn of a cycle in which only the states that the property reads repeat."""
        prop, loop_start = self._checker.prop, len(run.prefix) - 1
        last_step = loop_start + len(run.cycle)
        if not compile_monitor(prop).must_stop:
            prop = build_termination_property(prop)
        choices = PlantChoices(choices.start, choices.inputs[: last_step + 1])
        trace = replay_plant_run(
            self._problem, replace(prop, bound=last_step), choices, None, False
        )
        if trace.is_fault or len(trace.steps) != last_step + 1:
            raise EvidenceRejectedError("the run ends before it repeats")
        reason = (
            f"all that the property depends on repeats from step {loop_start} for ever,"
            f" every {len(run.cycle)} steps, short of the goal"
        )
        return replace(trace, reason=reason, margin=None)


def _select_defaults(choices: list[Choice] | tuple[Choice, ...]) -> dict[str, ExactNumber]:
    return {choice.symbol.name: _select_default(choice) for choice in choices}


def _select_default(choice: Choice) -> ExactNumber:
    is_point = choice.high is not None and choice.low == choice.high
    return choice.low if is_point else to_exact(compute_sampling_bounds(choice)[0])
