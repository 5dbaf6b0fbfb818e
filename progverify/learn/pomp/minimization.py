"""State machine minimization: removes unreachable modes and merges equivalent ones."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace

from progverify.learn.pomp.modes import create_unique_name
from progverify.syntax.machine_nodes import START, STOP, Fuel, Machine, Mode, Transition


def _rename_transitions(
    transitions: list[Transition], names: Mapping[str, str]
) -> tuple[Transition, ...]:
    """Rename modes by `names`, and drop guarded transitions subsumed by a final unguarded one."""
    renamed = [
        Transition(
            names[transition.name],
            tuple(replace(target, name=names[target.name]) for target in transition.targets),
            transition.guard,
        )
        for transition in transitions
    ]
    while (
        len(renamed) > 1
        and renamed[-1].guard is None
        and renamed[-2].targets == renamed[-1].targets
    ):
        del renamed[-2]
    return tuple(renamed)


def _partition_by_key(keys: Mapping[str, Hashable]) -> dict[str, str]:
    """Map each name to the first name with the same key."""
    representatives: dict[Hashable, str] = {}
    return {name: representatives.setdefault(key, name) for name, key in keys.items()} | {
        STOP: STOP
    }


def minimize_machine(machine: Machine) -> Machine:
    """Apply Moore's partition refinement, starting from classes of modes with the same program."""
    modes = {
        statement.name: statement for statement in machine.statements if isinstance(statement, Mode)
    }
    transitions: dict[str, list[Transition]] = {name: [] for name in (START, *modes, STOP)}
    for statement in machine.statements:
        if isinstance(statement, Transition):
            transitions[statement.name].append(statement)
    worklist = [START]
    reachable = dict.fromkeys(worklist)
    for name in worklist:
        successors = dict.fromkeys(
            target.name
            for transition in transitions[name]
            for target in transition.targets
            if target.name not in reachable
        )
        reachable |= successors
        worklist.extend(successors)
    names = [name for name in (START, *modes) if name in reachable]
    classes = _partition_by_key({name: name in modes and modes[name].block for name in names})
    previous_classes: dict[str, str] = {}
    while classes != previous_classes:
        keys = {
            name: (classes[name], _rename_transitions(transitions[name], classes)) for name in names
        }
        classes, previous_classes = _partition_by_key(keys), classes
    # Renumber the copies of each mode.
    old_names: dict[str, str] = {}
    for name in dict.fromkeys(classes.values()):
        stem = re.sub(r"_\d+$", "", name)
        is_copy = stem in modes and modes[stem].block == modes[name].block
        reserved_names = [
            other for other in modes if is_copy and modes[other].block != modes[name].block
        ]
        old_names[create_unique_name(stem if is_copy else name, [*old_names, *reserved_names])] = (
            name
        )
    new_names = {old: new for new, old in old_names.items()}
    renaming = {name: new_names[representative] for name, representative in classes.items()}
    return Machine(
        (
            *(statement for statement in machine.statements if isinstance(statement, Fuel)),
            *(replace(modes[old], name=new) for new, old in old_names.items() if old in modes),
            *(
                transition
                for old in old_names.values()
                for transition in _rename_transitions(transitions[old], renaming)
            ),
        )
    )
