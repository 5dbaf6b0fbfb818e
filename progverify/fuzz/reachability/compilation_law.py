"""The law that the compiled kernel computes the same numbers as its source in plain Python."""

import numpy as np

from progverify.check.plant.reachability.engine import AffineTable
from progverify.fuzz.oracle import Disagreement
from progverify.fuzz.reachability.plant_law import PlantCase, enclose_states
from progverify.fuzz.reachability.tape_law import TapeCase, enclose_results
from progverify.jit.uncompiled import disable_compilation


def _run_engine(case: TapeCase | PlantCase) -> list[AffineTable]:
    return enclose_results(case) if isinstance(case, TapeCase) else enclose_states(case)


def check_compilation(case: TapeCase | PlantCase) -> None:
    compiled_tables = _run_engine(case)
    with disable_compilation():
        tables = _run_engine(case)
    if len(tables) != len(compiled_tables):
        raise Disagreement("the compiled kernel stops at another step than plain Python does")
    for table, compiled_table in zip(tables, compiled_tables, strict=True):
        for name, expected in vars(table).items():
            if not np.array_equal(expected, actual := getattr(compiled_table, name)):
                raise Disagreement(
                    f"the {name} are {expected.tolist()} in plain Python, "
                    f"but {actual.tolist()} when compiled"
                )
