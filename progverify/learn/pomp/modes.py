"""The modes of a state machine: the programs that it selects among."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from progverify.errors import InputError
from progverify.learn.grid_task import GridTask
from progverify.syntax import nodes
from progverify.syntax.karel.nodes import Program
from progverify.syntax.karel.printer import format_token_form
from progverify.syntax.machine_nodes import START, STOP, Fuel, Machine, Mode, Target, Transition
from progverify.syntax.traversal import walk_nodes
from progverify.synth.search import SearchBudget
from progverify.transforms.reparse import reparse_policy
from progverify.typecheck import machines
from progverify.typecheck.loading import Policy, Spec, require_karel_program


@dataclass(frozen=True)
class ModeSet:
    """A mode is preempted after `fuel` calls."""

    programs: Mapping[str, Program]
    fuel: int

    @property
    def policies(self) -> list[Policy]:
        return [Policy(name, program) for name, program in self.programs.items()]

    def build_machine(self, transitions: Iterable[Transition]) -> Machine:
        modes = (Mode(name, nodes.Block((program,))) for name, program in self.programs.items())
        return Machine((Fuel(self.fuel), *modes, *transitions))

    def build_uniform_machine(self) -> Machine:
        """Build a machine that always selects uniformly among the non-empty modes."""
        names = [name for name, program in self.programs.items() if program.body]
        targets = tuple(map(Target, names or [STOP]))
        return self.build_machine(Transition(source, targets) for source in (START, *names))

    def create_task(
        self,
        spec: Spec,
        cost_weight: float,
        seed: int,
        core_count: int = 1,
        budget: SearchBudget | None = None,
        capacity: int = 0,
    ) -> GridTask:
        """Create a task whose genomes hold all the modes and `capacity` more tokens."""
        capacity += sum(
            len(format_token_form(program).split()) for program in self.programs.values()
        )
        return GridTask.from_spec(
            spec,
            capacity,
            seed,
            core_count,
            budget,
            Policy("", self.build_uniform_machine()),
            cost_weight,
        )


def create_numbered_modes(programs: Sequence[Program], fuel: int) -> ModeSet:
    return ModeSet({f"m{number}": program for number, program in enumerate(programs, 1)}, fuel)


def collect_modes(policies: Sequence[Policy], fuel: int) -> ModeSet:
    """Collect the modes of `policies`.

    A machine contributes its modes, and its fuel if it declares one. A program is named after its
    file, or else numbered. A name is never reassigned to another program, since a property may
    refer to it.
    """
    named_policies: list[tuple[str | None, Policy]] = []
    for policy in policies:
        if isinstance(policy.tree, Machine):
            named_policies += [
                (mode_name, Policy(policy.name, tree))
                for mode_name, tree in machines.get_mode_policies(policy.tree).items()
            ]
            fuel = machines.get_fuel(policy.tree) or fuel
        else:
            name = re.sub(r"\W", "_", Path(policy.name).stem)
            named_policies.append(
                (name if policy.name[:1] != "<" and _is_valid_mode_name(name) else None, policy)
            )
    used_names, programs = {name for name, _ in named_policies}, dict[str, Program]()
    unused_names = (
        unused for number in itertools.count(1) if (unused := f"m{number}") not in used_names
    )
    for mode_name, policy in named_policies:
        if (
            programs.setdefault(mode_name or next(unused_names), require_karel_program(policy))
            != policy.tree
        ):
            raise InputError(f"two different modes are called `{mode_name}`", policy.tree.position)
    if not programs:
        raise InputError("there is no mode to choose among")
    return ModeSet(programs, fuel)


def _is_valid_mode_name(name: str) -> bool:
    with suppress(InputError):
        return bool(reparse_policy(ModeSet({name: Program(())}, 1).build_uniform_machine()))
    return False


def create_unique_name(name: str, used_names: Collection[str]) -> str:
    names = (name, *(f"{name}_{number}" for number in range(2, len(used_names) + 2)))
    return next(candidate for candidate in names if candidate not in used_names)


def has_mode_reference(spec: Spec) -> bool:
    """Whether a property may read `mode`. A renamed copy of a mode would bypass that property."""
    return any(
        isinstance(node, nodes.Name | nodes.Primed) and node.name == "mode"
        for node in walk_nodes(spec.lines)
    )
