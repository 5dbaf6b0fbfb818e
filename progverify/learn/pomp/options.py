"""The options of POMP, and of each of its stages."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, GetPydanticSchema, field_validator

from progverify.errors import InputError
from progverify.learn.options import CemOptions, SightOptions
from progverify.syntax.machine_nodes import Machine
from progverify.synth.options import IslandOptions, Options
from progverify.typecheck.loading import Policy, read_policy

if TYPE_CHECKING:
    from progverify.syntax.parser import PolicyTree

# Disables pydantic's validation of a policy, which the parser has already checked.
_OPAQUE = GetPydanticSchema(lambda _, handler: handler(Any))


def _load_policy(value: object) -> Policy:
    if isinstance(value, Policy):
        return value
    if not isinstance(value, str | PathLike):
        raise InputError(f"{value!r} is not a policy or a file")
    return read_policy(Path(value))


def load_programs(value: object) -> list[Policy]:
    """`value` is comma-separated paths; a list or a mapping of policies; or a `Retrieved`."""
    if isinstance(named_programs := getattr(value, "modes", value), Mapping):
        policies = [
            replace(_load_policy(program), name=f"{name}.karel")
            for name, program in named_programs.items()
        ]
    elif isinstance(value, str):
        policies = [_load_policy(path.strip()) for path in value.split(",") if path.strip()]
    else:
        policies = [
            _load_policy(item) for item in (value if isinstance(value, Iterable) else [value])
        ]
    if not policies:
        raise InputError("there is no mode to choose among")
    return policies


class RolloutOptions(Options):
    fuel: int = Field(default=80, ge=1, le=10**9)
    calls: int = Field(default=12_000, ge=1, le=10**9)
    costs: float = Field(default=0.25, ge=0, le=1)


class RetrievalOptions(RolloutOptions, CemOptions):
    worlds: int = Field(default=6, ge=1, le=1_024)
    modes: int = Field(default=5, ge=1, le=32)
    source: Literal["embedding", "search"] = "embedding"
    retrieval: Literal["full", "diverse", "top", "independent"] = "full"
    diversity: float = Field(default=0.5, ge=0, le=100)
    generations: int = Field(default=20, ge=1, le=10**6)


class ExtractionOptions(RolloutOptions):
    memory: int = Field(default=1, ge=0, le=8)


class SelectorOptions(ExtractionOptions, SightOptions, RolloutOptions):
    choices: int = Field(default=200_000, ge=1, le=10**12)
    discount: float = Field(default=0.98, ge=0, le=1)
    entropy: float = Field(default=0.01, ge=0, le=100)
    rate: float = Field(default=0.002, ge=0, le=1)


class PompOptions(SelectorOptions, RetrievalOptions, IslandOptions):
    programs: Annotated[list[Policy] | None, _OPAQUE] = None
    # A `Selector` or a function, which `to_selector` checks.
    selector: Any = None
    table: Annotated[Policy | None, _OPAQUE] = None
    improving: int = Field(default=100_000, ge=0, le=10**12)
    warm_ups: int = Field(default=2, ge=0, le=8)
    passes: int = Field(default=1_000_000, ge=1, le=10**9)

    @field_validator("programs")
    @classmethod
    def _load_programs(cls, value: object) -> list[Policy] | None:
        return None if value is None else load_programs(value)

    @field_validator("table")
    @classmethod
    def _load_table(cls, value: object) -> Policy | None:
        if value is None:
            return None
        if not isinstance((policy := _load_policy(value)).tree, Machine):
            raise InputError(f"{policy.name} is not a machine", policy.tree.position)
        return policy

    def get_inputs(self) -> list[object]:
        return [self.table, *(self.programs or ()), *super().get_inputs()]

    def create_initial_tree(self) -> PolicyTree | None:
        if self.table:
            return self.table.tree
        from progverify.learn.pomp.modes import collect_modes

        return (
            collect_modes(self.programs, self.fuel).build_uniform_machine()
            if self.programs
            else None
        )
