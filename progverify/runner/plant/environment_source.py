"""Generates the source of an environment as one compiled function.

The source depends only on the plant's equations: not on params, ranges, the policy or the
properties. Every branch is evaluated and one is then selected, so faults are separate conditions.

A plant that has a matrix product or very many terms would take minutes to compile. Its phases are
bytecode instead, and all such plants share one function, which calls the interpreter.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from progverify.domains.intervals import Array
from progverify.model.plant.faults import build_fault_condition, create_domain_error_rule
from progverify.model.plant.interval_analysis import TermBounds
from progverify.model.plant.transition_system import SimulatedFlow, TransitionSystem
from progverify.model.terms import Term, collect_subterms, evaluate_memoized
from progverify.runner import layout as slots
from progverify.runner import operator_templates
from progverify.runner.bytecode import COPY, Assembler, compile_interpreter
from progverify.runner.layout import HistoryBuffers, SlotLayout
from progverify.syntax.typed import SymbolKind

_SOURCE_HEADER = f"""\
{operator_templates.PRELUDE}from numba import cfunc

from progverify.jit.intrinsics import PLANT_SIGNATURE


@cfunc(PLANT_SIGNATURE, cache=KEEP, error_model="numpy")
def environment(slots, phase):
"""
_INTERPRETED_SOURCE = f"""\
import numpy as np
from numba import cfunc

from progverify.jit.intrinsics import PLANT_SIGNATURE, call_address, to_int32_pointer


@cfunc(PLANT_SIGNATURE, cache=KEEP)
def environment(slots, phase):
    code = to_int32_pointer(np.int64(slots[{slots.CODE_ADDRESS}]))
    entry = np.int64(to_int32_pointer(np.int64(slots[{slots.ENTRIES_ADDRESS}]))[phase])
    return call_address(np.int64(slots[{slots.INTERPRETER_ADDRESS}]), (slots, code, entry))
"""
_MAX_COMPILED_TERMS = 1_000


class PlantSourceGenerator:
    """`layout` must be new, so that the slot indices are also the same for every policy."""

    def __init__(self, system: TransitionSystem, layout: SlotLayout, is_interpreted: bool) -> None:
        self.system, self.layout = system, layout
        # The arrays whose addresses are in the slots.
        self.tables: list[Array] = []
        flow = system.flow if isinstance(system.flow, SimulatedFlow) else None
        plant_registers = [
            term
            for term, register in system.registers.items()
            if register.symbol.kind is not SymbolKind.MEMORY
        ]
        next_terms = {
            term: system.get_next_term(term)
            for term in plant_registers
            if system.get_next_term(term) is not term
        }
        derivatives = flow.derivatives if flow else {}
        for term in (*plant_registers, *system.inputs, *system.action_terms):
            layout.assign_slot(term)
        self.next_slots = {term: layout.allocate_slots(1) for term in next_terms}
        self.rate_slots = {term: layout.allocate_slots(1) for term in derivatives}
        layout.slots |= {next_terms[term]: self.next_slots[term] for term in derivatives}
        self.sensor_slots = {
            term: layout.allocate_slots(1) for term in dict.fromkeys(system.sensor_terms)
        }

        roots = [
            system.assumption,
            *system.sensor_terms,
            system.done,
            *system.update_terms,
            system.reward,
        ]
        subterms = collect_subterms([*roots, *derivatives.values()])
        self.histories = HistoryBuffers(layout, subterms)
        self._is_interpreted = (
            is_interpreted
            or len(subterms) > _MAX_COMPILED_TERMS
            or any(term.operator == "dot" for term in subterms)
        )
        self._assembler = Assembler(layout, self.histories)
        # The bytecode of an absent phase is the empty routine.
        self._entries = [self._assembler.finish_routine()] * (slots.PHASE_ADVANCE + 1)
        self.has_phase = [False] * (slots.PHASE_ADVANCE + 1)
        self._source_parts = [_SOURCE_HEADER]
        variables = [*plant_registers, *system.inputs]
        assumption_outputs = (
            {slots.ASSUMPTIONS_HOLD: system.assumption} if system.problem.assumptions else {}
        )
        self._emit_phase(slots.PHASE_ASSUME, assumption_outputs, variables)
        self._emit_phase(slots.PHASE_SENSE, _invert_mapping(self.sensor_slots), system.sensor_terms)
        self._emit_phase(
            slots.PHASE_DONE, {slots.DONE: system.done} if system.problem.done_conditions else {}
        )
        if flow:
            self._emit_phase(
                slots.PHASE_PREPARE_FLOW, {slots.PERIOD: flow.period}, system.update_terms
            )
            rates = {self.rate_slots[term]: rate for term, rate in derivatives.items()}
            self._emit_phase(slots.PHASE_DERIVATIVES, rates)
        discrete_updates = {
            self.next_slots[term]: next_term
            for term, next_term in next_terms.items()
            if term not in derivatives
        }
        self._emit_phase(
            slots.PHASE_ADVANCE,
            discrete_updates | {slots.REWARD: system.reward},
            system.update_terms,
        )
        self.source = self._finish_source()

    def _finish_source(self) -> str:
        if not self._is_interpreted:
            return "".join(self._source_parts) + "    return 0\n"
        self.tables = [np.array(table, np.int32) for table in (self._assembler.code, self._entries)]
        addresses = compile_interpreter().address, *(table.ctypes.data for table in self.tables)
        self.layout.initial_values[slots.INTERPRETER_ADDRESS : slots.ENTRIES_ADDRESS + 1] = map(
            float, addresses
        )
        return _INTERPRETED_SOURCE

    def _emit_phase(
        self, phase: int, outputs: Mapping[int, Term], signals: Iterable[Term] = ()
    ) -> None:
        """Emit code that evaluates `signals`, initializes their histories and stores `outputs`."""
        signals = [
            signal
            for signal in signals
            if signal.operator != "var" or self.histories.needs_buffer(signal)
        ]
        if not outputs and not signals:
            return
        self.has_phase[phase] = True
        if self._is_interpreted:
            self._assemble_phase(phase, outputs, signals)
        else:
            self._generate_phase(phase, outputs, signals)

    def _assemble_phase(self, phase: int, outputs: Mapping[int, Term], signals: list[Term]) -> None:
        assembler = self._assembler
        assembler.computed_slots = {}
        for signal in signals:
            value_slot = assembler.compile_term(signal)
            if self.histories.needs_buffer(signal):
                # A flow changes the slot of a state before the history is shifted.
                current_slot = assembler.computed_slots[signal] = self.layout.allocate_slots(1)
                assembler.emit_instruction(COPY, current_slot, value_slot)
                assembler.record_history(signal)
        assembler.emit_stores(outputs.items())
        self._entries[phase] = assembler.finish_routine()

    def _generate_phase(self, phase: int, outputs: Mapping[int, Term], signals: list[Term]) -> None:
        self._lines: list[str] = []
        self._names: dict[Term, str] = {}
        for signal in signals:
            name = self._emit_term(signal)
            if self.histories.needs_buffer(signal):
                current_slot = self.layout.allocate_slots(1)
                buffer_slot = self.histories.allocate_buffer(signal, current_slot)
                buffer_end = buffer_slot + self.histories.depths[signal]
                self._lines += [
                    f"slots[{current_slot}] = {name}",
                    f"if slots[{slots.IS_FIRST_STEP}] != 0.0:",
                    f"    for slot in range({buffer_slot}, {buffer_end}):",
                    f"        slots[slot] = {name}",
                ]
        terms, roots = self.system.terms, [*signals, *outputs.values()]
        fault = build_fault_condition(
            terms, roots, create_domain_error_rule(terms, TermBounds(np.empty((2, 0))))
        )
        # Zero times a number is zero, unless that number is not finite.
        checks = [
            f"0.0 * {self._emit_term(root)}" for root in dict.fromkeys(roots) if root.arguments
        ]
        self._lines.append(f"fault_flag = {self._emit_term(fault)}")
        self._lines += [f"fault_flag += {check}" for check in checks]
        stores = [f"slots[{slot}] = {self._emit_term(term)}" for slot, term in outputs.items()]
        self._lines += [*stores, "return np.int64(fault_flag != 0.0)"]
        self._source_parts += [
            f"    if phase == {phase}:\n",
            *(f"        {line}\n" for line in self._lines),
        ]

    def _emit_term(self, term: Term) -> str:
        return evaluate_memoized(
            term, self._names, lambda subterm: subterm.arguments, self._emit_definition
        )

    def _emit_definition(self, term: Term) -> str:
        if term.operator == "const":
            return f"({float(term.value)!r})"
        if term.operator in ("var", "prev"):
            slot = (
                self.layout.slots[term] if term.operator == "var" else self.histories.get_slot(term)
            )
            value = f"slots[{slot}]"
        else:
            source = (
                operator_templates.FLOAT_TEMPLATES.get(term.operator)
                or operator_templates.BRANCHLESS_TEMPLATES[term.operator]
            )
            value = source.format(*(self._names[argument] for argument in term.arguments))
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {value}")
        return name


def _invert_mapping(slots_by_term: Mapping[Term, int]) -> dict[int, Term]:
    return {slot: term for term, slot in slots_by_term.items()}
