"""Annealing on a machine's transition table only. This stage enforces the properties."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from progverify.learn.pomp.minimization import minimize_machine
from progverify.learn.pomp.modes import ModeSet, create_unique_name, has_mode_reference
from progverify.learn.pomp.options import PompOptions
from progverify.syntax.machine_nodes import START, Machine, Mode, Target, Transition
from progverify.syntax.nodes import Property
from progverify.syntax.traversal import transform_tree
from progverify.synth.grid.annealing_search import AnnealingSearch
from progverify.synth.grid.compiled.tokens import ARG_SHIFT, GUARD_STRIDE, KIND_MASK, TRANSITION
from progverify.synth.grid.evaluator import GridCandidate
from progverify.synth.grid.program_space import ProgramSpace
from progverify.synth.grid.search_space import Genome, SearchSpace
from progverify.typecheck.grid.problems import CheckedGridWorld
from progverify.typecheck.machines import compute_target_probabilities

# The maximum number of transitions that the search may add.
_MAX_ADDED_TRANSITIONS = 48


def add_missing_modes(machine: Machine, modes: ModeSet) -> Machine:
    """Add the `modes` that `machine` lacks, with the transitions of `start`, for later use."""
    existing_names = {
        statement.name for statement in machine.statements if isinstance(statement, Mode)
    }
    missing_modes = [
        statement
        for statement in modes.build_machine([]).statements
        if isinstance(statement, Mode) and statement.name not in existing_names
    ]
    start_transitions = [
        statement
        for statement in machine.statements
        if isinstance(statement, Transition) and statement.name == START
    ]
    return Machine(
        (
            *machine.statements,
            *missing_modes,
            *(
                replace(transition, name=mode.name)
                for mode in missing_modes
                for transition in start_transitions
            ),
        )
    )


def _keep_most_probable_targets(machine: Machine) -> Machine:
    def determinize_transition(node: Any) -> Transition | None:
        if not isinstance(node, Transition):
            return None
        return replace(
            node,
            targets=(Target(max(compute_target_probabilities(node), key=lambda pair: pair[1])[0]),),
        )

    return transform_tree(machine, determinize_transition)


def _add_mode_copies(machine: Machine) -> Machine:
    """Add an unreachable copy of each mode and its transitions, for the search to use as memory."""
    names: dict[str, None] = dict.fromkeys(
        statement.name for statement in machine.statements if isinstance(statement, Mode)
    )
    copy_names = {}
    for name in list(names):
        copy_names[name] = create_unique_name(name, names)
        names[copy_names[name]] = None
    originals = [
        statement
        for statement in machine.statements
        if isinstance(statement, Mode | Transition) and statement.name in copy_names
    ]
    return Machine(
        (
            *machine.statements,
            *(replace(statement, name=copy_names[statement.name]) for statement in originals),
        )
    )


def _strip_guard(token: int) -> int:
    return token % (GUARD_STRIDE << ARG_SHIFT) if token & KIND_MASK == TRANSITION else token


class _TransitionTableSpace(ProgramSpace):
    def __init__(
        self, checked_world: CheckedGridWorld, machine: Machine, allows_mode_copies: bool
    ) -> None:
        self._allows_mode_copies = allows_mode_copies
        super().__init__(
            checked_world,
            _add_mode_copies(machine) if allows_mode_copies else machine,
            _MAX_ADDED_TRANSITIONS,
            has_open_transitions=True,
        )

    def decode_genome(self, genome: Genome) -> Machine:
        machine = super().decode_genome(genome)
        assert isinstance(machine, Machine)
        return minimize_machine(machine) if self._allows_mode_copies else machine

    def iter_simplifications(self, genome: Genome) -> Iterator[Genome]:
        yield from super().iter_simplifications(genome)
        for index, token in enumerate(genome):
            if token != _strip_guard(token):
                yield (*genome[:index], _strip_guard(token), *genome[index + 1 :])


class TransitionTableSearch(AnnealingSearch):
    """Starts from the machine in `config.initial_policy`."""

    def _build_space(self, checked_world: CheckedGridWorld) -> SearchSpace:
        assert self.config.initial_policy and isinstance(self.config.initial_policy.tree, Machine)
        checked_world.check_policy(self.config.initial_policy)
        machine, lines = self.config.initial_policy.tree, self.config.spec.lines
        # A proof covers every outcome of a random choice, so a stochastic table is rarely provable.
        if self.config.get_options(PompOptions).improving and any(
            isinstance(line, Property) for line in lines
        ):
            machine = _keep_most_probable_targets(machine)
        return _TransitionTableSpace(
            checked_world, machine, not has_mode_reference(self.config.spec)
        )

    def _get_cost_weight(self) -> float:
        return self.config.get_options(PompOptions).costs

    def _compute_complexity(self, candidate: GridCandidate) -> float:
        return len(candidate.genome) + sum(
            token != _strip_guard(token) for token in candidate.genome
        )
