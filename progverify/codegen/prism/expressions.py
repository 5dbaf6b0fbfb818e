"""Prints terms as PRISM expressions, with a `formula` for each shared or deeply nested one."""

from collections import Counter
from collections.abc import Collection, Mapping
from enum import IntEnum, auto
from typing import NamedTuple

from progverify.codegen.prism import UntranslatableError
from progverify.codegen.prism.model import NameTable, format_number
from progverify.domains.exact import approximate_float, to_exact
from progverify.model.terms import Term, collect_subterms

# A model checker expands each formula in place. Storm evaluates the result recursively.
_MAX_EXPANDED_SIZE, _MAX_EXPANDED_DEPTH = 1_000_000, 300
# A longer expression becomes a formula, and so does a shared one that is longer than the second.
_MAX_LENGTH, _MAX_REPEATED_LENGTH = 200, 12


class _Precedence(IntEnum):
    CONDITIONAL = auto()
    OR = auto()
    AND = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    ATOM = auto()


_P = _Precedence
# For each operator: its format, its precedence, and the least precedence of each operand.
_FORMATS: dict[str, tuple[str, _Precedence, tuple[_Precedence, ...]]] = {
    "ite": ("{0} ? {1} : {2}", _P.CONDITIONAL, (_P.OR, _P.OR, _P.CONDITIONAL)),
    "or": ("{0} | {1}", _P.OR, (_P.OR, _P.OR)),
    "and": ("{0} & {1}", _P.AND, (_P.AND, _P.AND)),
    "not": ("!{0}", _P.AND, (_P.ATOM,)),
    "iff": ("{0}={1}", _P.COMPARISON, (_P.ATOM, _P.ATOM)),
    "eq": ("{0}={1}", _P.COMPARISON, (_P.SUM, _P.SUM)),
    "lt": ("{0}<{1}", _P.COMPARISON, (_P.SUM, _P.SUM)),
    "le": ("{0}<={1}", _P.COMPARISON, (_P.SUM, _P.SUM)),
    "add": ("{0}+{1}", _P.SUM, (_P.SUM, _P.PRODUCT)),
    "sub": ("{0}-{1}", _P.SUM, (_P.SUM, _P.PRODUCT)),
    "neg": ("0-{0}", _P.SUM, (_P.PRODUCT,)),
    "mul": ("{0}*{1}", _P.PRODUCT, (_P.PRODUCT, _P.ATOM)),
    "div": ("{0}/{1}", _P.PRODUCT, (_P.PRODUCT, _P.ATOM)),
    "square": ("{0}*{0}", _P.PRODUCT, (_P.ATOM,)),
    "abs": ("max({0}, 0-{0})", _P.ATOM, (_P.PRODUCT,)),
    "sign": ("max(-1, min({0}, 1))", _P.ATOM, (_P.OR,)),
    "floor": ("floor({0})", _P.ATOM, (_P.OR,)),
    "min": ("min({0}, {1})", _P.ATOM, (_P.OR, _P.OR)),
    "max": ("max({0}, {1})", _P.ATOM, (_P.OR, _P.OR)),
    "mod": ("mod({0}, {1})", _P.ATOM, (_P.OR, _P.OR)),
}


class _Expression(NamedTuple):
    text: str
    precedence: _Precedence
    expanded_size: int = 1
    expanded_depth: int = 1

    def enclose(self, precedence: _Precedence) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class ExpressionPrinter:
    """Prints `roots`, which come from `IntegerLowering`. `formulas` has the definitions they use.

    `term_names` has the identifier of each variable, and of each term that must be a formula.
    """

    def __init__(
        self, roots: Collection[Term], term_names: Mapping[Term, str], names: NameTable
    ) -> None:
        self.formulas: dict[str, str] = {}
        self._expressions: dict[Term, _Expression] = {}
        subterms = collect_subterms(roots)
        use_counts = Counter([*roots, *(item for term in subterms for item in term.arguments)])
        for term in subterms:
            if term.operator == "var":
                self._expressions[term] = _Expression(term_names[term], _P.ATOM)
                continue
            expression = self._build_expression(term)
            max_length = _MAX_LENGTH if use_counts[term] == 1 else _MAX_REPEATED_LENGTH
            if term.arguments and (term in term_names or len(expression.text) > max_length):
                name = term_names.get(term) or names.create_name(f"e{len(self.formulas)}")
                self.formulas[name] = expression.text
                expression = expression._replace(text=name, precedence=_P.ATOM)
            self._expressions[term] = expression
        results = [self._expressions[root] for root in roots]
        if sum(result.expanded_size for result in results) > _MAX_EXPANDED_SIZE or any(
            result.expanded_depth > _MAX_EXPANDED_DEPTH for result in results
        ):
            raise UntranslatableError("its expressions are too large")

    def _build_expression(self, term: Term) -> _Expression:
        if term.operator == "const":
            if term.sort == "bool":
                return _Expression(str(term.value).lower(), _P.ATOM)
            # A constant that is not an integer occurs only in a reward, which may be rounded.
            value = to_exact(term.value)
            text = format_number(value) if value.q == 1 else repr(approximate_float(value))
            return _Expression(text if text.isdecimal() else f"({text})", _P.ATOM)
        template, precedence, operand_precedences = _FORMATS[term.operator]
        operands = [self._expressions[argument] for argument in term.arguments]
        return _Expression(
            template.format(*map(_Expression.enclose, operands, operand_precedences, strict=True)),
            precedence,
            1 + sum(template.count(f"{{{i}}}") * x.expanded_size for i, x in enumerate(operands)),
            1 + max(operand.expanded_depth for operand in operands),
        )

    def format_term(self, root: Term) -> str:
        """The text is in parentheses if it is a conditional."""
        return self._expressions[root].enclose(_P.OR)

    def format_factor(self, root: Term) -> str:
        return self._expressions[root].enclose(_P.ATOM)
