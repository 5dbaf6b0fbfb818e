"""The base of an abstract state space: interned states and memoized transitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

from progverify.check.errors import EvidenceRejectedError
from progverify.check.grid.grid_domain import GridDomain, GridFaultError, SlotMemory
from progverify.check.grid.symbolic_int import SlotValue
from progverify.model.grid.obligations import GridObligation


class StateTransition(NamedTuple):
    """`state` is `FAULT_STATE` if the world has a fault during the transition."""

    state: int
    # The result of a perception or a guard.
    condition_value: bool = False
    # The increment of each symbolic slot, or None if it was reassigned.
    shifts: tuple[int | None, ...] = ()


# The values of the state slots. An abstract state also has a grid partition and bounds.
WorldState = tuple[SlotValue, ...]
# Run an action, a perception or a guard; or set the mode or the stuck flag.
RoutineKind = Literal["act", "sense", "ask", "mode", "stuck"]

FAULT_STATE = -1
# The maximum number of paths through one routine.
MAX_PATHS = 400_000


class StateSpace(ABC):
    """States are numbered in discovery order."""

    def __init__(self, obligation: GridObligation, domain: GridDomain) -> None:
        self.obligation = obligation
        self.domain = domain
        self.functions = domain.functions
        self.states: list[WorldState] = []
        # For each state: the monitor's `Status`, and whether the world has ended the run.
        self.state_labels: list[tuple[int, bool]] = []
        self._state_ids: dict[WorldState, int] = {}
        self._transition_cache: dict[tuple[str, int, int], list[StateTransition]] = {}
        self._scratch_slots = [0] * (len(obligation.generator.slots) - obligation.state_size)
        self._mode_slot, self._stuck_slot = map(
            obligation.get_state_slot, (obligation.problem.mode, obligation.problem.stuck)
        )

    @abstractmethod
    def _load_state(self, state: int) -> SlotMemory: ...

    @abstractmethod
    def _extract_state(self, memory: SlotMemory) -> tuple[WorldState, tuple[int | None, ...]]:
        """Return the state in `memory`, and the shifts that led to it."""

    def _build_transition(
        self,
        memory: SlotMemory,
        condition_value: bool = False,
        label: tuple[int, bool] | None = None,
    ) -> StateTransition:
        label = label or (self.functions["judge"](memory), bool(self.functions["is_over"](memory)))
        state, shifts = self._extract_state(memory)
        return StateTransition(self.intern_state(state, label), condition_value, shifts)

    def intern_state(self, state: WorldState, label: tuple[int, bool]) -> int:
        state_id = self._state_ids.setdefault((state, label), len(self.states))
        if state_id == len(self.states):
            self.states.append(state)
            self.state_labels.append(label)
        return state_id

    def get_partition(self, state: int) -> Hashable:
        """At one point of the policy, the states of one partition share a node."""
        return state

    def join_states(self, state: int, other_state: int) -> int:
        """Return a state that covers both, which are of one partition."""
        return state

    def _enumerate_transitions(
        self, routine: Callable[[], StateTransition]
    ) -> Iterator[StateTransition]:
        def run_routine() -> StateTransition:
            try:
                return routine()
            except GridFaultError:
                return StateTransition(FAULT_STATE)

        for path_count, transition in enumerate(
            self.domain.enumerator.iter_path_results(run_routine)
        ):
            if path_count > MAX_PATHS:
                raise EvidenceRejectedError("there are too many worlds to enumerate")
            yield transition

    @abstractmethod
    def _set_params(self, memory: SlotMemory) -> None: ...

    def iter_initial_transitions(self) -> Iterable[StateTransition]:
        def build_initial_transition() -> StateTransition:
            memory = [0] * self.obligation.state_size + self._scratch_slots
            self._set_params(memory)
            self.domain.initialize_grids(memory)
            self.functions["start"](memory)
            return self._build_transition(memory)

        return self._enumerate_transitions(build_initial_transition)

    def get_transitions(self, kind: RoutineKind, operand: int, state: int) -> list[StateTransition]:
        """Return the transitions from `state`. `operand` is a routine's index or a value to set."""
        key = kind, operand, state
        if (transitions := self._transition_cache.get(key)) is None:
            transitions = self._transition_cache[key] = self._compute_transitions(
                kind, operand, state
            )
        return transitions

    def _compute_transitions(
        self, kind: RoutineKind, operand: int, state: int
    ) -> list[StateTransition]:
        slot = self._mode_slot if kind == "mode" else self._stuck_slot
        if kind in ("sense", "ask"):
            return self._evaluate_condition(self.functions[f"{kind}{operand}"], state)
        if kind != "act" and slot is None:
            return [StateTransition(state)]

        def apply_routine() -> StateTransition:
            memory = self._load_state(state)
            if kind == "act":
                self.functions[f"act{operand}"](memory)
            else:
                memory[slot] = operand  # type: ignore[index]
            return self._build_transition(memory)

        # Keep one transition for each state and shifts: the first, in the position of the last.
        transitions = list(self._enumerate_transitions(apply_routine))
        distinct = {
            (transition.state, transition.shifts): transition
            for transition in reversed(transitions)
        }
        return list(reversed(distinct.values()))

    @abstractmethod
    def _evaluate_condition(
        self, function: Callable[[SlotMemory], object], state: int
    ) -> list[StateTransition]: ...
