"""Generates the text of well-typed expressions. Each shrinks towards a single name."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from hypothesis import strategies as st

from progverify.syntax.nodes import RELATIONS

FEATURES = (
    "if",
    "pid",
    "prev",
    "division",
    "piecewise",
    "rounding",
    "library",
    "let",
    "memory",
    "def",
    "arrays",
)
# Few values, so that ties are common. Some are not exactly representable in binary.
SPECIAL_VALUES = (0.0, 1.0, 0.5, 2.0, 0.25, 0.1, 3.0, 0.3)

# For each type code, pairs of (required feature, template). The placeholders are: r, i and b, a
# real, int or boolean expression; H, a real expression whose history is read; c, a constant; k, a
# lag or exponent; f, a library function; v, a vector of size 2; and ~, a relation.
_EXPRESSION_TEMPLATES = {
    "r": [
        *(("", text) for text in ("({r} + {r})", "({r} - {r})", "({r} * {r})", "(-{r})", "{i}")),
        ("", "({r} - {r} + {c} * {r})"),
        ("if", "(if {b} then {r} else {r})"),
        ("if", "(if {b} then {r} else if {b} then {r} else {r})"),
        ("pid", "PID({H}, {c}, {c}, {c}, {c})"),
        ("prev", "prev({H})"),
        ("prev", "prev({H}, {k})"),
        *(("division", text) for text in ("({r} / {r})", "({r} / {c})", "({r}^{k})", "({r}^-{k})")),
        *(("piecewise", text) for text in ("abs({r})", "min({r}, {r})", "max({r}, {r}, {r})")),
        ("piecewise", "clip({r}, {r}, {r})"),
        *(("rounding", text) for text in ("mod({r}, {r})", "float32({r})")),
        *(("library", text) for text in ("{f}({r})", "{f}({r})", "atan2({r}, {r})", "pi")),
        *(("arrays", text) for text in ("{v}[1]", "({v} @ {v})", "sum({v})", "max({v})")),
        ("arrays", "interp({r}, [-1, 0.1, 2], [{c}, {r}, {c}])"),
    ],
    "v": [
        *(("", text) for text in ("({v} + {v})", "({r} * {v})", "(-{v})", "relu({v})")),
        ("", "([[{c}, -{c}], [{c}, {c}]] @ {v})"),
        ("", "({v} @ [[{c}, {c}], [-{c}, {c}]])"),
        ("", "([[{c}, {c}, -{c}], [{c}, 0, {c}]] @ [{r}, {r}, {r}])"),
        ("", "([{v}, {v}] @ {v})"),
        ("if", "(if {b} then {v} else {v})"),
        ("division", "({v} / {v})"),
        ("library", "sigmoid({v})"),
    ],
    "i": [
        *(("", text) for text in ("({i} + {i})", "({i} - {i})", "({i} * {i})")),
        ("if", "(if {b} then {i} else {i})"),
        *(("piecewise", text) for text in ("sign({r})", "max({i}, {i})", "abs({i})")),
        *(("rounding", text) for text in ("floor({r})", "round({r})", "mod({i}, {i})")),
        *(("arrays", text) for text in ("argmax({v})", "argmax([{r}, {r}, {r}])")),
    ],
    "b": [
        *(("", text) for text in ("({r} {~} {r})", "({r} {~} {c})", "({i} {~} {i})", "(not {b})")),
        *(("", f"({{b}} {word} {{b}})") for word in ("and", "or", "implies", "==")),
        ("", "({r} {~} {r} {~} {r})"),
        ("if", "(if {b} then {b} else {b})"),
        *(("arrays", text) for text in ("(max(abs({v})) {~} {r})", "({r} {~} min({v}))")),
    ],
}
_LIBRARY_FUNCTIONS = ("sqrt", "exp", "log", "tanh", "sin", "cos", "tan", "atan")

DrawFunction = Callable[[st.SearchStrategy[Any]], Any]


@dataclass
class ExpressionGenerator:
    """`names_by_type` has the names in scope for each type code: "r", "i", "b" or "v"."""

    draw: DrawFunction
    features: Collection[str]
    names_by_type: dict[str, list[str]]
    # The names that may not occur in an argument of `prev`.
    names_without_history: set[str] = field(default_factory=set)
    # The `def`s of two reals that may be called.
    function_names: list[str] = field(default_factory=list)
    # Earlier expressions, by type code and `in_history`. Some are generated again, to exercise
    # common subexpression elimination.
    _previous_expressions: dict[tuple[str, bool], list[str]] = field(default_factory=dict)

    def draw_option(self, options: Sequence[Any]) -> Any:
        return options[self.draw(st.integers(0, len(options) - 1))]

    def should_include(self, feature: str) -> bool:
        return (not feature or feature in self.features) and self.draw(st.booleans())

    def draw_constant(self) -> str:
        if self.draw_option((0, 0, 0, 1)):
            return repr(abs(self.draw(st.floats(0, 100))))
        return repr(self.draw_option(SPECIAL_VALUES))

    def draw_expression(self, type_code: str, depth: int = 3, in_history: bool = False) -> str:
        previous = self._previous_expressions.setdefault((type_code, in_history), [])
        if previous and self.draw_option((0, 0, 0, 0, 0, 1)):
            return str(self.draw_option(previous))
        if depth <= 0 or not self.draw_option((0, 1, 1)):
            return self._draw_leaf(type_code, in_history, depth)
        templates = [
            template
            for feature, template in _EXPRESSION_TEMPLATES[type_code]
            if not feature or feature in self.features
        ]
        templates += [name + "({r}, {r})" for name in self.function_names if type_code == "r"]
        prefix, *fragments = self.draw_option(templates).split("{")
        parts = [
            self._fill_placeholder(fragment[0], depth - 1, in_history) + fragment[2:]
            for fragment in fragments
        ]
        previous.append("".join([prefix, *parts]))
        return previous[-1]

    def _fill_placeholder(self, placeholder: str, depth: int, in_history: bool) -> str:
        if placeholder in _EXPRESSION_TEMPLATES or placeholder == "H":
            return self.draw_expression(
                placeholder.replace("H", "r"), depth, in_history or placeholder == "H"
            )
        if placeholder == "c":
            return self.draw_constant()
        return str(
            self.draw_option(
                {"k": (1, 2, 3, 0, 6), "~": RELATIONS, "f": _LIBRARY_FUNCTIONS}[placeholder]
            )
        )

    def _draw_leaf(self, type_code: str, in_history: bool, depth: int) -> str:
        names = [
            name
            for name in self.names_by_type.get(type_code, ())
            if not (in_history and name in self.names_without_history)
        ]
        if names and not self.draw_option((0, 0, 1)):
            return str(self.draw_option(names))
        if type_code == "v":
            elements = (self.draw_expression("r", min(depth, 1), in_history) for _ in range(2))
            return f"[{', '.join(elements)}]"
        if type_code == "b":
            parts = [
                self._fill_placeholder(placeholder, min(depth, 0), in_history)
                for placeholder in "r~c"
            ]
            return f"({' '.join(parts)})"
        return self.draw_constant() if type_code == "r" else str(self.draw_option((0, 1, 2, 3)))
