"""Selects the search space for a `SynthesisConfig`."""

from dataclasses import replace
from typing import Any

from progverify.errors import InputError
from progverify.syntax.karel.nodes import HOLE, ActionCall, Condition, Program
from progverify.syntax.machine_nodes import Machine, Transition
from progverify.syntax.nodes import Hole
from progverify.syntax.traversal import transform_tree
from progverify.synth.grid.machine_space import MachineSpace
from progverify.synth.grid.program_space import ProgramSpace
from progverify.synth.grid.search_space import SearchSpace
from progverify.synth.search import SynthesisConfig
from progverify.typecheck.grid.problems import CheckedGridWorld
from progverify.typecheck.loading import Policy


def _fill_with_placeholders(
    sketch: Program | Machine, checked_world: CheckedGridWorld
) -> Program | Machine:
    """Fill the holes of `sketch` with arbitrary values, so that it can be type-checked."""

    def fill_hole(node: Any) -> Any:
        if isinstance(node, ActionCall | Condition) and node.name == HOLE:
            perceptions = [perception.symbol.name for perception in checked_world.world.perceptions]
            names = checked_world.world.actions if isinstance(node, ActionCall) else perceptions
            return replace(node, name=next(iter(names), HOLE))
        return (
            replace(node, guard=None)
            if isinstance(node, Transition) and isinstance(node.guard, Hole)
            else None
        )

    return transform_tree(sketch, fill_hole)


def select_search_space(
    config: SynthesisConfig, checked_world: CheckedGridWorld, max_size: int
) -> SearchSpace:
    if not checked_world.world.actions:
        raise InputError(f"{config.spec.name} has no action for a policy to take")
    if config.initial_policy is None and config.language == ".machine":
        return MachineSpace(checked_world.world, max_size // 2)
    initial_tree: Any = (
        config.initial_policy.tree if config.initial_policy else Program((ActionCall(HOLE),))
    )
    checked_world.check_policy(Policy("", _fill_with_placeholders(initial_tree, checked_world)))
    return ProgramSpace(checked_world, initial_tree, max_size, config.is_repair, config.is_repair)
