"""The fuzzer catches a fault injected into each component that it tests."""

import json

import pytest

from progverify import fuzz
from progverify.check.grid import liveness, state_graph
from progverify.check.grid.grid_partition import GridPartition
from progverify.check.grid.policy_compiler import PolicyCompiler
from progverify.check.plant.smt_encoding import SmtEncoding
from progverify.domains.smtlib import SmtTermBuilder
from progverify.fuzz.karel.oracle import WorldCase
from progverify.fuzz.oracle import Case
from progverify.model.expressions import ExpressionLowering
from progverify.model.grid.control_flow import ControlFlowGraph
from progverify.model.plant import interval_analysis
from progverify.model.plant.interval_analysis import IntervalAnalysis
from progverify.model.plant.lowering import _PlantLowering
from progverify.runner.bytecode import Assembler
from progverify.runner.layout import HistoryBuffers
from progverify.runner.plant.environment_source import PlantSourceGenerator
from progverify.syntax import expression_printer
from tests.fuzz.mutation import mutate_function
from tests.paths import DATA_DIRECTORY

# The law that must fail, the function, a fragment of its source, and the replacement.
FAULTS = {
    "swapped branches": (
        "runner",
        (Assembler, "_compile_node"),
        "skip = self.emit_instruction(JUMP_IF_FALSE,",
        "skip = self.emit_instruction(JUMP_IF_TRUE,",
    ),
    "< for <=": (
        "runner",
        (Assembler, "_compile_node"),
        "OPCODES[operator]",
        "OPCODES['lt' if operator == 'le' else operator]",
    ),
    "a value kept from a skipped branch": (
        "runner",
        (Assembler, "_compile_branch"),
        "while len(self.computed_slots) > count",
        "while False",
    ),
    "history shifted in the wrong order": (
        "runner",
        (HistoryBuffers, "iter_shifts"),
        "reversed(range(first, first + self.depths[signal]))",
        "range(first, first + self.depths[signal])",
    ),
    "history that starts at zero": (
        "runner",
        (Assembler, "record_history"),
        "now), now, depth)",
        "now), self.layout.intern_constant(0.0), depth)",
    ),
    "PID's window one short": (
        "runner",
        (ExpressionLowering, "lower_expression"),
        "range(PID_HISTORY + 1)",
        "range(PID_HISTORY)",
    ),
    "an action left unclipped": (
        "runner",
        (_PlantLowering, "_lower_bindings"),
        "if clip_bounds :=",
        "if clip_bounds := () and",
    ),
    "operands swapped in a plant": (
        "compiler",
        (PlantSourceGenerator, "_emit_definition"),
        "in term.arguments)",
        "in term.arguments[::-1])",
    ),
    "swapped branches for the solver": (
        "encoding",
        (SmtTermBuilder, "apply_operator"),
        "self.encode_ite(a, b, c)",
        "self.encode_ite(a, c, b)",
    ),
    "< for <= for the solver": (
        "encoding",
        (SmtTermBuilder, "apply_operator"),
        '"le": "<="',
        '"le": "<"',
    ),
    "min for max for the solver": (
        "encoding",
        (SmtTermBuilder, "apply_operator"),
        'operator == "max"',
        'operator == "min"',
    ),
    "rounding left out": (
        "encoding",
        (SmtEncoding, "_encode_operation"),
        "if term.is_rounded\n",
        "if False\n",
    ),
    "the solver's window off by one": (
        "encoding",
        (SmtEncoding, "_resolve_alias"),
        "max(step - steps, 0)",
        "max(step - steps + 1, 0)",
    ),
    "bounds that never grow": (
        "enclosures",
        (IntervalAnalysis, "compute_bounds_up_to"),
        "while len(self._prefix_bounds) <= step",
        "while False",
    ),
    "a normal input truncated at 8 standard deviations": (
        "normal",
        (interval_analysis, "enclose_choice"),
        "return ",
        "return intervals.from_bounds([-0.5], [1.5]) if choice.distribution else ",
    ),
    "brackets left out": (
        "printer",
        (expression_printer, "format_expression"),
        "precedence < min_precedence",
        "precedence < min_precedence - 1",
    ),
}
FAULTS |= {
    "a lost negation": (
        "karel runner",
        (ControlFlowGraph, "_compile_block"),
        "if condition.negated",
        "if False",
    ),
    "one repeat too many": (
        "karel runner",
        (ControlFlowGraph, "_compile_block"),
        "body_entry, statement.times",
        "body_entry, statement.times + 1",
    ),
    "ELSE taken for IF": (
        "karel runner",
        (ControlFlowGraph, "_compile_block"),
        "code[else_field]",
        "code[body_field]",
    ),
    "fuel off by one": (
        "machine runner",
        (ControlFlowGraph, "add_policy"),
        "policy.fuel or 0",
        "policy.fuel + 1 if policy.fuel else 0",
    ),
    "transitions tried in reverse": (
        "machine runner",
        (ControlFlowGraph, "add_policy"),
        "reversed(list(enumerate(policy.transitions)))",
        "enumerate(policy.transitions)",
    ),
    "a guard's not left out": (
        "machine runner",
        (ControlFlowGraph, "_compile_guard"),
        "guard.arguments[0], on_false, on_true",
        "guard.arguments[0], on_true, on_false",
    ),
    "a test's sides swapped in proofs": (
        "karel proofs",
        (state_graph, "_iter_successors"),
        "if transition.condition_value or",
        "if not transition.condition_value or",
    ),
    "cycles overlooked": (
        "machine proofs",
        (liveness, "find_nonterminating_nodes"),
        "0 if is_recurring else len(edges)",
        "0",
    ),
    "fuel ignored in proofs": (
        "machine proofs",
        (PolicyCompiler, "_count_call"),
        "if uses_fuel and",
        "if False and",
    ),
    "merged blocks lose values": (
        "karel proofs",
        (GridPartition, "_rewrite_row_cuts"),
        "elif band != bands[-1]:",
        "elif False:",
    ),
}
# Few cases expose this fault, so it has a seed that generates such a case early.
SEEDS = {"merged blocks lose values": 5}


# The faults that take seconds of generation to expose, each with a case that the fuzzer found.
RECORDED_CASES = json.loads((DATA_DIRECTORY / "fault_cases.json").read_text(encoding="utf-8"))


def get_law(fault_name):
    language, _, law_name = FAULTS[fault_name][0].rpartition(" ")
    return (fuzz.karel.laws(language) if language else fuzz.LAWS)[law_name]


def inject_fault(monkeypatch, name):
    _, (owner, attribute), original, mutated = FAULTS[name]
    function = mutate_function(getattr(owner, attribute), original, mutated)
    monkeypatch.setattr(owner, attribute, function)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in RECORDED_CASES)) for name in FAULTS],
)
def test_fuzzer_detects_injected_fault(monkeypatch, name):
    inject_fault(monkeypatch, name)
    report = fuzz.check([get_law(name)], examples=3_000, seed=SEEDS.get(name, 1), shrink_seconds=0)
    assert report.failure is not None


@pytest.mark.parametrize("name", RECORDED_CASES)
def test_law_fails_on_recorded_case_only_with_injected_fault(monkeypatch, name):
    law, fields = get_law(name), RECORDED_CASES[name]
    case = Case(**fields) if "inputs" in fields else WorldCase(**fields)
    law.test(case)
    inject_fault(monkeypatch, name)
    with pytest.raises(fuzz.Disagreement):
        law.test(case)
