"""The C and Python syntax of each operator and statement. The templates define the helpers."""

from collections.abc import Mapping
from dataclasses import dataclass

from progverify.domains.operators import OPERATORS, Rounding

_LIBRARY_OPERATORS = [
    name for name, operator in OPERATORS.items() if operator.rounding is Rounding.LIBRARY
]
# `ok` reports a fault if a result is not finite. In C it also prevents the compiler from fusing or
# reordering operations, and from replacing a division with a multiplication.
_COMMON_OPERATOR_FORMATS = {
    "add": "ok({0} + {1})",
    "sub": "ok({0} - {1})",
    "mul": "ok({0} * {1})",
    "div": "ok({0} / ok({1}))",
    "square": "ok({0} * {0})",
    "neg": "(-{0})",
    "sign": "sign({0})",
    "float32": "ok(float32({0}))",
    "lt": "({0} < {1})",
    "le": "({0} <= {1})",
    "eq": "({0} == {1})",
    "iff": "({0} == {1})",
    **{name: f"ok({name}({{0}}))" for name in ("sqrt", *_LIBRARY_OPERATORS)},
    "atan2": "ok(atan2(ok({0} + 0.0), ok({1} + 0.0)))",
}


@dataclass(frozen=True)
class Dialect:
    suffix: str
    operator_formats: Mapping[str, str]
    assignment_format: str
    # The lines that open an `if` block, start its `else` branch, and close it.
    if_format: str
    else_line: str
    end_line: str
    # Computes a matrix product, given its index, its row count and its column count.
    product_format: str


C = Dialect(
    ".c",
    _COMMON_OPERATOR_FORMATS
    | {
        "abs": "fabs({0})",
        "min": "minimum({0}, {1})",
        "max": "maximum({0}, {1})",
        "floor": "floor({0})",
        "round": "rint({0})",
        "mod": "ok(modulo({0}, {1}))",
        "not": "({0} == 0)",
        "and": "({0} != 0 && {1} != 0)",
        "ite": "({0} != 0 ? {1} : {2})",
    },
    "{} = {};",
    "if ({} != 0) {{",
    "} else {",
    "}",
    "multiply_matrix(weights{0}, vector{0}, product{0}, {1}, {2});",
)
PYTHON = Dialect(
    ".py",
    _COMMON_OPERATOR_FORMATS
    | {
        "div": "ok({0} / {1})",
        "abs": "abs({0})",
        "min": "min({0}, {1})",
        "max": "max({0}, {1})",
        "floor": "float(floor({0}))",
        "round": "float(round({0}))",
        "mod": "ok({0} % {1})",
        "not": "(not {0})",
        "and": "({0} and {1})",
        "ite": "({1} if {0} else {2})",
    },
    "{} = {}",
    "if {}:",
    "else:",
    "",
    "product{0} = multiply_matrix(weights{0}, vector{0})",
)
DIALECTS = {"c": C, "python": PYTHON}
