"""The statements of a shield, as a function of its gains and band widths.

Each guarded action is clipped to a band round a linear feedback, the fallback. A discrete action is
first encoded as a level in [-1, 1], and the result is decoded to the nearest level.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, REAL, ControllerStatement, Expr
from progverify.syntax.typed import Action
from progverify.synth.shielding.proposals import (
    NameGenerator,
    Proposals,
    build_literal,
    substitute_names,
)
from progverify.transforms import clamps
from progverify.transforms.cnf import build_comparison
from progverify.transforms.holes import ValuedHole, build_numeral, fill_holes
from progverify.typecheck.loading import Spec

# A matrix of parameters has a row for each guarded action: a gain for each feature, then these.
OFFSET, HALF_WIDTH = -2, -1


@dataclass(frozen=True)
class GuardedAction:
    """For a discrete action, `order` has the index of the value at each level, from -1 to 1."""

    action: Action
    order: tuple[int, ...] = ()

    @property
    def levels(self) -> list[float]:
        return [round(level, 3) for level in np.linspace(-1, 1, len(self.order)).tolist()]

    def _list_values(self) -> list[Expr]:
        values = self.action.symbol.type.members or (False, True)
        return [build_literal(values[index]) for index in self.order]

    def encode_value(self, value: Expr) -> Expr:
        if not self.order:
            return value
        levels = list(map(build_numeral, self.levels))
        tests = [build_comparison(value, "==", candidate) for candidate in self._list_values()]
        if self.action.symbol.type == BOOL:
            return nodes.If(((value, levels[self.order.index(1)]),), levels[self.order.index(0)])
        return nodes.If(tuple(zip(tests[:0:-1], levels[:0:-1], strict=True)), levels[0])

    def decode_level(self, level: Expr) -> Expr:
        if not self.order:
            return nodes.Call("round", (level,))
        if self.action.symbol.type == BOOL:
            return build_comparison(level, ">" if self.order[1] else "<", build_numeral(0))
        values = self._list_values()
        tests = [
            build_comparison(level, ">", build_numeral(round((low + high) / 2, 4)))
            for low, high in pairwise(self.levels)
        ]
        return nodes.If(tuple(zip(tests[::-1], values[:0:-1], strict=True)), values[0])


@dataclass(frozen=True)
class Feature:
    """A sensor if `lag` is 0, and otherwise its change from `lag` steps ago to the step after."""

    sensor: str
    lag: int = 0

    def compute_series(self, trace: Mapping[str, Array]) -> Array:
        """The feature at each step of `trace`. Before step 0, a sensor has its first value."""
        readings = trace[self.sensor]
        if not self.lag:
            return readings
        return np.diff(np.pad(readings, (self.lag, 0), "edge"))[: len(readings)]

    def build_expression(self) -> Expr:
        def build_reading(lag: int) -> Expr:
            steps = (nodes.Integer(lag),) if lag > 1 else ()
            sensor = nodes.Name(self.sensor)
            return nodes.Call("prev", (sensor, *steps)) if lag else sensor

        if not self.lag:
            return build_reading(0)
        return nodes.Chain((build_reading(self.lag - 1), build_reading(self.lag)), ("-",))


class ShieldTemplate:
    """Actions that are not in `guarded_actions` keep their proposals. Then the bounds that the
    spec's properties state on actions are applied, by the clamps of `transforms.clamps`.
    """

    def __init__(
        self,
        spec: Spec,
        actions: Sequence[Action],
        proposals: Proposals,
        guarded_actions: Sequence[GuardedAction] = (),
        features: Sequence[Feature] = (),
    ) -> None:
        self.guarded_actions, self.features, self._actions = guarded_actions, features, actions
        names = NameGenerator((spec.lines, proposals.statements))
        self._names = [
            [
                names.create_name(f"{role}_{guarded.action.symbol.name}")
                for role in ("fallback", "band", "allowed")
            ]
            for guarded in guarded_actions
        ]
        self._clamps = clamps.Clamp(spec, [item for item in actions if item.symbol.type == REAL])
        self._clamp_statements = self._clamps.wrap_statements(()).statements
        # The clamps choose their names without knowing the policy's.
        self._clamp_names = {
            name: names.create_name(name)
            for name in (
                *(channel.name for channel in self._clamps.channels if _is_clamped(channel)),
                *(
                    statement.name
                    for statement in self._clamp_statements
                    if isinstance(statement, nodes.Let | nodes.Memory)
                ),
            )
        }

    @property
    def has_clamps(self) -> bool:
        return bool(self._clamp_statements)

    def format_summary(self) -> str:
        names = ", ".join(f"`{guarded.action.symbol.name}`" for guarded in self.guarded_actions)
        parts = [f"keeps {names} near a linear fallback"] if names else []
        parts += ["clamps the actions to the properties' bounds"] if self.has_clamps else []
        return f"it {', and '.join(parts)}"

    def _build_feedback(self, row: Array, keeps_zeros: bool) -> Expr:
        summands: list[Expr] = [
            nodes.Chain((ValuedHole(value=gain), feature.build_expression()), ("*",))
            for gain, feature in zip(row[:OFFSET].tolist(), self.features, strict=True)
            if gain or keeps_zeros
        ]
        if row[OFFSET] or keeps_zeros or not summands:
            summands.append(ValuedHole(value=float(row[OFFSET])))
        if len(summands) == 1:
            return summands[0]
        return nodes.Chain(tuple(summands), ("+",) * (len(summands) - 1))

    def _rename_clamp_statement(self, statement: ControllerStatement) -> ControllerStatement:
        assert isinstance(statement, nodes.NamedStatement)
        reads = {old: nodes.Name(new) for old, new in self._clamp_names.items()}
        name = self._clamp_names.get(statement.name, statement.name)
        return replace(substitute_names(statement, reads), name=name)

    def _build_statements(
        self, proposals: Proposals, parameters: Array, keeps_zeros: bool
    ) -> tuple[ControllerStatement, ...]:
        statements, values = list[ControllerStatement](), dict(proposals.values)
        for guarded, row, names in zip(self.guarded_actions, parameters, self._names, strict=True):
            symbol, (fallback, band, allowed) = guarded.action.symbol, map(nodes.Name, names)
            bounds = [nodes.Chain((fallback, band), (operator,)) for operator in "-+"]
            clipped = nodes.Call("clip", (guarded.encode_value(values[symbol.name]), *bounds))
            statements += [
                nodes.Let(fallback.name, self._build_feedback(row, keeps_zeros)),
                nodes.Let(band.name, ValuedHole(value=float(row[HALF_WIDTH]))),
                nodes.Let(allowed.name, clipped),
            ]
            values[symbol.name] = allowed if symbol.type == REAL else guarded.decode_level(allowed)
        statements += [
            nodes.Assignment(action.symbol.name, values[action.symbol.name])
            for action in self._actions
            if action.symbol.type != REAL
        ]
        for channel in self._clamps.channels:
            assignment = self._clamps.assign_channel(channel, channel.encode_actions(values))
            name = self._clamp_names.get(channel.name, channel.name)
            statements.append(replace(assignment, name=name))
        return (*statements, *map(self._rename_clamp_statement, self._clamp_statements))

    def build_policy(self, proposals: Proposals, parameters: Array) -> nodes.Controller:
        shield = fill_holes(nodes.Controller(self._build_statements(proposals, parameters, False)))
        assert isinstance(shield, nodes.Controller)
        return nodes.Controller((*proposals.statements, *shield.statements))

    def build_sketch(self, proposals: Proposals) -> nodes.Controller:
        """The shielded policy, with a hole for each parameter in row-major order."""
        parameters = np.zeros((len(self.guarded_actions), len(self.features) - OFFSET))
        shield = self._build_statements(proposals, parameters, True)
        return nodes.Controller((*proposals.statements, *shield))


def _is_clamped(channel: clamps.ActionChannel) -> bool:
    return channel.name != channel.actions[0].symbol.name
