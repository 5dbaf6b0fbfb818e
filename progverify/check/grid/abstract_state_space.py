"""Abstract interpretation of a grid world: a finite state space for every size and horizon.

Unbounded integers are symbolic, and a state keeps bounds on the linear combinations of them that
the world has compared. Large bounds are widened, and the grids are partitioned into blocks only
near the mutable symbolic slots and near the edges. Every concrete transition is covered by an
abstract one.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof
from progverify.check.grid import linear_constraints
from progverify.check.grid.abstract_grid import AbstractGrid
from progverify.check.grid.concrete_grid import ConcreteGrid
from progverify.check.grid.grid_domain import SlotMemory
from progverify.check.grid.linear_constraints import (
    AtomRenaming,
    FrozenBounds,
    LinearBounds,
    LinearExpression,
    add_scaled,
    rename_atoms,
)
from progverify.check.grid.path_enumeration import InfeasiblePathError, PathEnumerator
from progverify.check.grid.state_space import StateSpace, StateTransition, WorldState
from progverify.check.grid.symbolic_int import SymbolicInt, to_linear_expression
from progverify.model.grid.obligations import GridObligation


class AbstractStateSpace(StateSpace):
    """A state is the slots, with 0 in each symbolic one; the grid partition; and the bounds.

    The atom of a symbolic slot is the slot's index.
    """

    def __init__(self, obligation: GridObligation, abstraction: AbstractionProof) -> None:
        domain_class = ConcreteGrid if abstraction.concrete_grids else AbstractGrid
        domain = domain_class(obligation, PathEnumerator())
        super().__init__(obligation, domain)
        self.abstraction = abstraction
        self.path_condition = domain.path_condition
        self.symbolic_slots = obligation.unbounded_slots
        self.mutable_slots = frozenset(obligation.assigned_slots & set(self.symbolic_slots))
        self._symbolic_values = [
            (slot, SymbolicInt(self.path_condition, ((slot, 1),), 0))
            for slot in self.symbolic_slots
        ]
        self._projection_cache: dict[tuple[object, ...], tuple[LinearBounds, FrozenBounds]] = {}

    def get_state_bounds(self, state: int) -> LinearBounds:
        return dict(self.states[state][-1])

    def _load_state(self, state: int) -> SlotMemory:
        memory = [*self.states[state][:-1], *self._scratch_slots[1:]]
        self.path_condition.bounds, self.path_condition.last_atom = self.get_state_bounds(state), 0
        for slot, value in self._symbolic_values:
            memory[slot] = value
        return memory

    def _set_params(self, memory: SlotMemory) -> None:
        path_condition = self.path_condition
        path_condition.bounds, path_condition.last_atom = {}, 0
        for slot, param in enumerate(self.obligation.free_params):
            low = int(param.low)
            high = None if param.high is None else int(param.high)
            if high is None or slot in self.symbolic_slots:
                memory[slot] = path_condition.create_variable(low, high)
            else:
                memory[slot] = low + self.domain.enumerator.choose_branch(high - low + 1)
        with suppress(ZeroDivisionError):
            if not self.functions["is_admitted"](memory):
                raise InfeasiblePathError
            if self.functions["is_in_order"](memory) and min(self.functions["extent"](memory)) >= 1:
                return
        raise EvidenceRejectedError("some params may not meet the task's requirements")

    def _evaluate_condition(
        self, function: Callable[[SlotMemory], object], state: int
    ) -> list[StateTransition]:
        def build_transition() -> StateTransition:
            memory = self._load_state(state)
            condition_value = bool(function(memory))
            *_, partition, bounds = self.states[state]
            if (
                memory[self.obligation.state_size] is partition
                and self.path_condition.bounds.items() == bounds
            ):
                return StateTransition(state, condition_value)
            # The refined state may show that the run would have ended already.
            if self.functions["is_solved"](memory):
                raise InfeasiblePathError
            return self._build_transition(memory, condition_value, self.state_labels[state])

        return list(dict.fromkeys(self._enumerate_transitions(build_transition)))

    def _extract_state(self, memory: SlotMemory) -> tuple[WorldState, tuple[int | None, ...]]:
        path_condition = self.path_condition
        state_size = self.obligation.state_size
        # Each live atom is renamed to its slot.
        renaming: AtomRenaming = {}
        shifts: list[int | None] = []
        for slot in self.symbolic_slots:
            combination, constant = to_linear_expression(memory[slot])
            atom = combination[0][0] if len(combination) == 1 and combination[0][1] == 1 else None
            if atom is None or atom in renaming or (atom >= 0 and atom != slot):
                atom = path_condition.create_variable(memory[slot], memory[slot]).combination[0][0]
                constant = 0
            renaming[atom] = slot, constant
            shifts.append(cast(int, constant) if atom == slot else None)
        key = (frozenset(path_condition.bounds.items()), *renaming.items())
        if key not in self._projection_cache:
            self._projection_cache[key] = self._project_and_widen(path_condition.bounds, renaming)
        projected, widened = self._projection_cache[key]
        if isinstance(self.domain, AbstractGrid):
            if self.abstraction.forgets_cells:
                self.domain.forget_distant_cells(memory, self.abstraction.window_radius)
            memory[state_size] = memory[state_size].rewrite_cuts(
                lambda cut: self._rewrite_cut(cut, renaming, projected)
            )
        values = memory[: state_size + 1]
        for slot in self.symbolic_slots:
            values[slot] = 0
        return (*values, widened), tuple(shifts)

    def _project_and_widen(
        self, bounds: LinearBounds, renaming: AtomRenaming
    ) -> tuple[LinearBounds, FrozenBounds]:
        """Project `bounds` onto the live atoms and rename them. Return that, and its widening."""
        for atom in sorted({atom for key in bounds for atom, _ in key} - renaming.keys()):
            bounds = linear_constraints.eliminate_atom(bounds, atom)
        projected = linear_constraints.rename_bounds(bounds, renaming)
        return projected, frozenset(
            linear_constraints.widen_bounds(
                projected, self.mutable_slots, self.abstraction.value_bound
            ).items()
        )

    def _rewrite_cut(
        self, cut: LinearExpression, renaming: AtomRenaming, projected: LinearBounds
    ) -> LinearExpression | None:
        """Return `cut` in the renamed atoms, or None if the abstraction drops it."""
        if not cut[0]:
            return cut
        if any(atom not in renaming for atom, _ in cut[0]):
            return None
        cut = rename_atoms(cut, renaming)
        combination, constant = cut
        mutable_terms = [
            (atom, coefficient) for atom, coefficient in combination if atom in self.mutable_slots
        ]
        if (
            not mutable_terms
            or -self.abstraction.window_radius <= constant <= self.abstraction.window_radius + 1
        ):
            return cut
        # The cut has left the window. If its distance from an edge is known, express it by that.
        for key, (low, high) in sorted(projected.items()):
            if low != high:
                continue
            for factor in (1, -1):
                edge_cut = add_scaled(combination, key, -factor), constant + factor * cast(int, low)
                distance = self.abstraction.edge_distance
                if -distance <= edge_cut[1] <= distance and not any(
                    slot in self.mutable_slots for slot, _ in edge_cut[0]
                ):
                    return edge_cut
        return None
