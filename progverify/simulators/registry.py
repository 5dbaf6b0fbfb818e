"""Opens the simulator that a spec declares, and binds it to the spec's inputs and actions."""

import os
from functools import lru_cache

from progverify.errors import InputError, suggest_name
from progverify.simulators.base import HEADER_SIZE, TOTAL_STEPS, Simulator
from progverify.syntax import typed
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import PlantProblem, Symbol
from progverify.typecheck.loading import GYM_PREFIX


@lru_cache(maxsize=1)
def _open_simulator(declaration: typed.Simulator, process_id: int) -> Simulator:
    """`process_id` is part of the cache key.

    A forked process must open its own simulator, as an environment may hold files and threads.
    """
    if declaration.name.startswith(GYM_PREFIX):
        from progverify.simulators.gym_simulator import GymSimulator

        return GymSimulator(declaration)
    from progverify.simulators.torcs.simulator import TorcsSimulator

    return TorcsSimulator(declaration)


def get_total_steps(declaration: typed.Simulator) -> int:
    """The number of simulator steps that this process has run."""
    return int(_open_simulator(declaration, os.getpid()).io_buffer[TOTAL_STEPS])


def bind_simulator(problem: PlantProblem) -> tuple[Simulator, list[int], list[Symbol]]:
    """The simulator, each input's index in `io_buffer`, and each simulator action's symbol."""
    assert problem.simulator is not None
    simulator = _open_simulator(problem.simulator, os.getpid())
    actions = {action.symbol.name: action.symbol for action in problem.actions}
    for name in simulator.action_names:
        if name not in actions:
            raise InputError(
                f"{simulator.name} needs an action `{name}`", problem.simulator.position
            )
        if simulator.has_integer_actions and actions[name].type == REAL:
            raise InputError(
                f"{simulator.name} needs `{name}` to be an int", actions[name].position
            )
    for symbol in (choice.symbol for choice in problem.inputs):
        if symbol.name not in simulator.reading_names:
            message = f"{simulator.name} has no reading `{symbol.name}`"
            raise InputError(
                message, symbol.position, suggest_name(symbol.name, simulator.reading_names)
            )
    readings_offset = HEADER_SIZE + len(simulator.action_names)
    input_indices = [
        readings_offset + simulator.reading_names.index(choice.symbol.name)
        for choice in problem.inputs
    ]
    return simulator, input_indices, [actions[name] for name in simulator.action_names]
