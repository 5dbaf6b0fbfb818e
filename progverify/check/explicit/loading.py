"""Loads the compiled kernels of the explicit-state engine."""

from functools import cache

from progverify.check.explicit import opcodes
from progverify.check.explicit.assembler import Assembler
from progverify.check.explicit.exploration import ExplicitModel, explore_states
from progverify.check.explicit.graph import SATISFIED, RunCondition
from progverify.check.explicit.violations import find_violating_run


@cache
def load_explicit_kernels() -> None:
    """Call it before a timeout starts. The first call on a machine compiles, for seconds."""
    for sink in (SATISFIED, None):
        assembler = Assembler(0)
        assembler.emit_edge()
        assembler.place_label(assembler.step_label)
        assembler.move_value(opcodes.DURATION, assembler.one)
        assembler.emit_edge(sink)
        model = ExplicitModel(assembler.build_program(), RunCondition(1, must_stop=True))
        find_violating_run(explore_states(model).graph, model.condition)
