"""Source templates for each operator on float64 values. Booleans are 0.0 and 1.0.

A fault produces an infinity or a NaN. The environment's code and the policy's interpreter are both
generated from these tables.
"""

FLOAT_TEMPLATES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "square": "{0} * {0}",
    "abs": "abs({0})",
    "sign": "select_value({0} > 0.0, 1.0, select_value({0} < 0.0, -1.0, 0.0))",
    "min": "select_value({1} < {0}, {1}, {0})",
    "max": "select_value({1} > {0}, {1}, {0})",
    "floor": "np.floor({0})",
    "round": "np.rint({0})",
    "mod": "{0} % {1}",
    "sqrt": "math.sqrt({0})",
    "exp": "math.exp({0})",
    "log": "math.log({0})",
    "tanh": "math.tanh({0})",
    "sin": "math.sin({0})",
    "cos": "math.cos({0})",
    "tan": "math.tan({0})",
    "atan": "math.atan({0})",
    "atan2": "math.atan2({0} + 0.0, {1} + 0.0)",
    "float32": "np.float64(np.float32({0}))",
    "lt": "select_value({0} < {1}, 1.0, 0.0)",
    "le": "select_value({0} <= {1}, 1.0, 0.0)",
    "eq": "select_value({0} == {1}, 1.0, 0.0)",
    "iff": "select_value({0} == {1}, 1.0, 0.0)",
    "not": "1.0 - {0}",
}
# These evaluate every argument. The interpreter jumps instead.
BRANCHLESS_TEMPLATES = {
    "and": "{0} * {1}",
    "or": "select_value({0} != 0.0, 1.0, {1})",
    "ite": "select_value({0} != 0.0, {1}, {2})",
    "after": "{1}",
}
PRELUDE = """\
import math

import numpy as np

from progverify.jit.intrinsics import select_value
"""
