"""Compiles a policy in a grid world so that each choice has one pseudo-random outcome."""

import random
from collections.abc import Iterator
from dataclasses import replace

from progverify.check.explicit import opcodes
from progverify.check.explicit.assembler import Register
from progverify.check.explicit.exploration import ExplicitModel
from progverify.check.explicit.graph import RunCondition
from progverify.check.grid.policy_compiler import PolicyCompiler
from progverify.model.grid.obligations import GridObligation
from progverify.reference.grid.params import ParamValuation

# The density of a free subset is a multiple of the inverse of this.
_DENSITY_RESOLUTION = 2**20
# Of this many choices, one takes its first outcome and one its last.
_BOUNDARY_PERIOD = 6


class SamplingCompiler(PolicyCompiler):
    """Choices are biased to the boundary cases. A machine's transitions keep all their targets."""

    def __init__(self, obligation: GridObligation) -> None:
        super().__init__(obligation)
        self._seed, self._counter, self._density = (
            self.assembler.create_variable() for _ in range(3)
        )
        self.policy = self.compile_policy()

    def iter_models(
        self, valuation: ParamValuation, condition: RunCondition, count: int, rng: random.Random
    ) -> Iterator[ExplicitModel]:
        """Yield `count` sampled models, those with sparse grids first."""
        model = self.policy.build_model(valuation, condition)
        for index in range(count):
            density = (index / count) ** 2 if index < count - 1 else 0.5
            arguments = {
                self._seed: rng.getrandbits(48),
                self._density: density * _DENSITY_RESOLUTION,
            }
            yield replace(model, arguments={**model.arguments, **arguments})

    def emit_prologue(self) -> None:
        super().emit_prologue()
        self.assembler.move_value(self._counter, self._seed)

    def apply_choice_probability(self, outcome_count: Register) -> None:
        pass

    def _sample_index(self, count: Register) -> Register:
        assembler, index = self.assembler, self.assembler.create_temporary()
        assembler.update_register(self._counter, "add", assembler.one)
        assembler.emit(opcodes.HASH, index, self._counter, count)
        return index

    def choose_index(self, count: Register) -> Register:
        assembler, index = self.assembler, self._sample_index(count)
        case = self._sample_index(assembler.get_constant(_BOUNDARY_PERIOD))
        with assembler.open_branch(assembler.apply_operator("le", case, assembler.one)):
            last_index = assembler.apply_operator("sub", count, assembler.one)
            assembler.apply_operator("mul", case, last_index, target=index)
        return index

    def choose_membership(self, remaining_size: Register, remaining_count: Register) -> Register:
        assembler = self.assembler
        apply = assembler.apply_operator
        is_member = apply("lt", self._sample_index(remaining_count), remaining_size)
        with assembler.open_branch(apply("lt", remaining_size, assembler.zero)):
            sample = self._sample_index(assembler.get_constant(_DENSITY_RESOLUTION))
            apply("lt", sample, self._density, target=is_member)
        return is_member
