"""The explicit-state engine, on programs that are assembled by hand."""

import itertools
import math
from contextlib import nullcontext

import numpy as np
import pytest
from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit import opcodes
from progverify.check.explicit.assembler import Assembler
from progverify.check.explicit.exploration import ExplicitModel, explore_states
from progverify.check.explicit.graph import ROOT, SATISFIED, TRUNCATED, RunCondition
from progverify.check.explicit.term_compiler import TermCompiler
from progverify.domains.exact import EXACT, to_exact
from progverify.domains.floats import FLOAT64
from progverify.jit.uncompiled import disable_compilation
from progverify.model.terms import TermFactory

FLOATS = [
    0.0,
    1.0,
    -1.0,
    3.0,
    -7.0,
    0.5,
    -2.5,
    0.1,
    1e-170,
    2.0**53 - 1,
    2.0**53,
    -(2.0**60),
    1e150,
]
FLOATS += [2.0**24 + 1, 2.0**29 + 1, 1 + 2.0**-52]
MODES = pytest.mark.parametrize("mode", [nullcontext, disable_compilation])


def record_start_values(assembler, registers):
    """Return the values that `registers` have in the start routine that is being assembled."""
    for register in registers:
        assembler.record_value(register)
    assembler.emit_edge(SATISFIED)
    assembler.place_label(assembler.step_label)
    return explore_states(ExplicitModel(assembler.build_program(), RunCondition())).get_records(0)


@MODES
@pytest.mark.parametrize("is_rounded", [False, True])
def test_operators_agree_with_domains(mode, is_rounded):
    domain = FLOAT64 if is_rounded else EXACT
    values = FLOATS if is_rounded else [*FLOATS, fmpq(1, 3), fmpq(-22, 7), fmpq(2**70 + 1)]
    binary_names = ["add", "sub", "mul", "div", "mod"]
    cases = list(itertools.product(binary_names, values, values))
    if not is_rounded:
        cases += itertools.product(["min", "max", "lt", "le", "eq"], values, values)
        cases += itertools.product(["abs", "floor", "round"], values)
    assembler, registers, expected = Assembler(0), [], []
    for name, *operands in cases:
        if name in ("div", "mod") and operands[1] in (0.0, 1e-170):
            continue
        constants = map(assembler.get_constant, operands)
        registers.append(assembler.apply_operator(name, *constants, is_rounded=is_rounded))
        expected.append(to_exact(domain.operators[name](*map(domain.convert, operands))))
    with mode():
        assert record_start_values(assembler, registers) == expected


def test_fault_rejects_model():
    assembler = Assembler(0)
    quotient = assembler.apply_operator("div", assembler.one, assembler.zero)
    with pytest.raises(EvidenceRejectedError, match="division by zero"):
        record_start_values(assembler, [quotient])


def test_shared_terms_compile_to_linear_code_and_guards_protect_divisions():
    terms, assembler = TermFactory(EXACT), Assembler(0)
    x, zero, one = terms.make_variable("x", "int"), *map(terms.make_constant, (0, 1))
    is_zero = terms.make_comparison("eq", x, zero)
    total = x
    for _ in range(3_000):
        total = terms.make_ite(is_zero, terms.apply_operator("add", total, one), total)
    inverse = terms.apply_operator("div", one, x)
    guarded = terms.make_ite(is_zero, total, terms.apply_operator("add", inverse, inverse))
    register = TermCompiler(assembler, lambda _: assembler.zero).compile_term(guarded)
    assert record_start_values(assembler, [register]) == [3_000]


def build_counter_model(increment, limit=None, bound=None):
    """Either of two counters grows by `increment`, until one has passed `limit`."""
    assembler = Assembler(2)
    assembler.emit_edge()
    assembler.place_label(assembler.step_label)
    for register in assembler.state_registers if limit else ():
        magnitude = assembler.apply_operator("abs", register)
        is_done = assembler.apply_operator("le", assembler.get_constant(limit), magnitude)
        with assembler.open_branch(is_done):
            assembler.emit_edge(SATISFIED)
    assembler.move_value(opcodes.DURATION, assembler.one)
    choice = assembler.choose_index(assembler.get_constant(2))
    assembler.record_value(choice)
    for index, register in enumerate(assembler.state_registers):
        with assembler.open_branch(choice, is_negated=index == 0):
            assembler.update_register(register, "add", assembler.get_constant(increment))
    assembler.emit_edge()
    return ExplicitModel(assembler.build_program(), RunCondition(bound))


@MODES
@pytest.mark.parametrize("increment", [1, -(2**40), 0.25, fmpq(1, 3), fmpq(2**80 + 1)])
def test_each_state_is_stored_once_whatever_its_values(mode, increment):
    with mode():
        exploration = explore_states(build_counter_model(increment, 20 * abs(increment)))
        last_choices = [exploration.get_records(edge) for edge in (1, 2)]
    assert exploration.graph.node_count - ROOT - 1 == 21 * 21 - 1
    assert last_choices == [[0], [1]]


def test_bound_truncates_infinite_model_only_past_the_bound():
    exploration = explore_states(build_counter_model(-1, bound=100))
    graph = exploration.graph
    first, second = map(exploration.get_integer_values, Assembler(2).state_registers)
    is_truncated = graph.targets[graph.offsets[ROOT + 1 : -1]] == TRUNCATED
    depths = -(first + second)[ROOT + 1 :]
    assert depths[is_truncated].min() >= 100
    assert np.count_nonzero(depths <= 100) == math.comb(102, 2)


def test_state_limit_rejects_infinite_model():
    with pytest.raises(EvidenceRejectedError, match="more than 1,000 states"):
        explore_states(build_counter_model(1), max_states=1_000)
