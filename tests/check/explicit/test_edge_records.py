"""Recomputes the records of an edge after exploration."""

from progverify.check.explicit.assembler import Assembler
from progverify.check.explicit.exploration import ExplicitModel, explore_states
from progverify.check.explicit.graph import VIOLATED, RunCondition


def test_get_records_computes_operations_that_exploration_skipped() -> None:
    """A cell search starts at its previous match, so a second run may evaluate other cells."""
    assembler = Assembler(0)
    is_skipped = assembler.create_variable()
    assembler.move_value(is_skipped, assembler.one)
    assembler.emit_edge()
    assembler.place_label(assembler.step_label)
    with (
        assembler.open_branch(is_skipped, is_negated=True),
        assembler.open_loop(assembler.get_constant(300)) as index,
    ):
        assembler.apply_operator("div", index, assembler.get_constant(307))
    assembler.record_value(assembler.get_constant(7))
    assembler.emit_edge(VIOLATED)
    exploration = explore_states(ExplicitModel(assembler.build_program(), RunCondition()))
    assert exploration.get_records(1) == [7]
