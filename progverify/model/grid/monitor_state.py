"""Adds the registers of a monitor's circuit to a grid world."""

from dataclasses import replace

from progverify.model.monitor import Monitor
from progverify.model.monitor_circuit import MonitorRegister
from progverify.syntax import nodes, typed
from progverify.syntax.typed import Binding, Symbol, SymbolKind
from progverify.syntax.typed_formulas import add_steps
from progverify.syntax.typed_logic import TRUE, conjoin, to_expression
from progverify.syntax.typed_world import GridWorld


def add_monitor_state(
    world: GridWorld, monitor: Monitor
) -> tuple[GridWorld, Monitor, tuple[Binding, ...]]:
    """Return the new world, its monitor, and the bindings to execute before that is evaluated.

    `mode` and `stuck` may change within a step, and a circuit reads the step's last state. So the
    registers are updated just before an action, and the invariant is reported one step late.
    """
    if (circuit := monitor.circuit) is None:
        return world, monitor, ()
    assert monitor.final is not None
    signals, registers = (*circuit.conditions, *circuit.signals), circuit.registers
    if invariant := monitor.invariant:
        held = Symbol(f"{signals[0].symbol.name}.held", SymbolKind.STATE, nodes.BOOL)
        registers += (MonitorRegister(held, TRUE, invariant),)
        monitor = replace(
            monitor,
            invariant=typed.Read(held.type, invariant.syntax, held),
            final=conjoin([invariant, monitor.final]),
            deadline=None if monitor.deadline is None else monitor.deadline + 1,
        )
        if monitor.variable_deadline:
            deadline = to_expression(add_steps(monitor.variable_deadline, 1))
            monitor = replace(monitor, variable_deadline=deadline)
    initializers, next_values, updates = [], [], []
    for symbol, initial_value, next_value in registers:
        next_symbol = Symbol(f"{symbol.name}'", SymbolKind.LET, symbol.type)
        initializers.append(Binding(symbol, initial_value))
        next_values.append(Binding(next_symbol, next_value))
        updates.append(Binding(symbol, typed.Read(symbol.type, next_value.syntax, next_symbol)))
    world = replace(
        world,
        start=(*world.start, *initializers),
        before=(*signals, *next_values, *updates, *world.before),
    )
    return world, monitor, signals
