"""Loads the compiled kernels that analyze a Markov chain."""

from functools import cache

from progverify.check.explicit import opcodes
from progverify.check.explicit.assembler import Assembler
from progverify.check.explicit.exploration import ExplicitModel, explore_states
from progverify.check.explicit.graph import SATISFIED, RunCondition
from progverify.check.explicit.loading import load_explicit_kernels
from progverify.check.explicit.markov.analysis import iter_enclosures
from progverify.check.explicit.markov.chain import build_chain


@cache
def load_markov_kernels() -> None:
    """Like `load_explicit_kernels`. Those of `multigrid` are seldom needed, and are left out."""
    load_explicit_kernels()
    assembler = Assembler(0)
    assembler.move_value(opcodes.REWARD, assembler.one)
    assembler.emit_edge()
    assembler.place_label(assembler.step_label)
    assembler.move_value(opcodes.REWARD, assembler.one)
    assembler.move_value(opcodes.DURATION, assembler.one)
    assembler.emit_edge(SATISFIED)
    graph = explore_states(ExplicitModel(assembler.build_program(), RunCondition())).graph
    for bound in (0, None):
        next(iter_enclosures(build_chain(graph, RunCondition(bound), True), prefers_exact=False))
