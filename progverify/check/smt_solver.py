"""An incremental SMT solver: a wrapper that drives Z3 with SMT-LIB commands."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from fractions import Fraction
from typing import cast

import z3
from flint import fmpq

from progverify.domains.exact import ExactNumber, to_exact
from progverify.domains.smtlib import SmtLinearTerm, SmtTermBuilder
from progverify.errors import InternalError

_NO_TIMEOUT = 2**32 - 1

type SExpression = str | list[SExpression]


class SatResult(Enum):
    """Only UNSAT proves anything."""

    UNSAT = "unsat"
    SAT = "sat"
    UNKNOWN = "unknown"


_RECORDED_SCRIPTS: ContextVar[list[str] | None] = ContextVar("scripts", default=None)


@contextmanager
def record_unsat_scripts() -> Iterator[list[str]]:
    """Collect a standalone SMT-LIB script for each `unsat` of solvers created in this context."""
    scripts: list[str] = []
    token = _RECORDED_SCRIPTS.set(scripts)
    try:
        yield scripts
    finally:
        _RECORDED_SCRIPTS.reset(token)


class _ScriptRecorder:
    """Tracks the active declarations and assertions, without push, pop or Z3's own options."""

    def __init__(self, scripts: list[str]) -> None:
        self._scripts = scripts
        self._scopes: list[list[str]] = [[]]

    def record_commands(self, commands: Sequence[str]) -> None:
        for command in commands:
            if command == "(push)":
                self._scopes.append([])
            elif command == "(pop)":
                self._scopes.pop()
            elif not command.startswith("(set-option "):
                self._scopes[-1].append(command)

    def save_script(self) -> None:
        head = ["(set-info :smt-lib-version 2.6)", "(set-logic ALL)"]
        body = [command for scope in self._scopes for command in scope]
        self._scripts.append("\n".join([*head, *body, "(check-sat)\n"]))


class SmtSolver(SmtTermBuilder):
    def __init__(self, timeout: float | None = None, produces_cores: bool = False) -> None:
        """`timeout` is in seconds per query, and best effort: only killing the process is sure."""
        super().__init__()
        self._context = z3.Context()
        scripts = _RECORDED_SCRIPTS.get()
        self._recorder = None if scripts is None else _ScriptRecorder(scripts)
        self.set_timeout(timeout)
        if produces_cores:
            self.commands.append("(set-option :produce-unsat-cores true)")

    def set_timeout(self, timeout: float | None) -> None:
        milliseconds = _NO_TIMEOUT if timeout is None else max(int(timeout * 1000), 1)
        self.commands.append(f"(set-option :timeout {milliseconds})")

    def disable_relevancy(self) -> None:
        """Disable relevancy propagation, which helps only on queries with many case splits."""
        self.commands.append("(set-option :smt.relevancy 0)")

    def _send_commands(self, *commands: str) -> str:
        text = "\n".join([*self.commands, *commands])
        if self._recorder:
            self._recorder.record_commands(self.commands)
        self.commands.clear()
        try:
            return str(z3.Z3_eval_smtlib2_string(self._context.ref(), text)).strip()
        except z3.Z3Exception as error:
            if "canceled" in str(error) or "timeout" in str(error):
                self.has_dropped_command = True
                return "unknown"
            raise InternalError(f"Z3 rejected a query: {error}") from None

    # Set once Z3 has dropped a command. Its later results would be for a different formula.
    has_dropped_command = False

    def check_sat(
        self, non_incremental: bool = False, tactic: str | None = None, resource_limit: int = 0
    ) -> SatResult:
        """Check whether the current assertions are satisfiable, by Z3's `tactic` if it is given.

        `resource_limit` is in Z3's deterministic units, or 0 for no limit.
        """
        # Z3's incremental core is weak on products and quantifiers; its default tactic is not.
        if non_incremental or self.is_nonlinear:
            tactic = tactic or "default"
        command = f"(check-sat-using {tactic})" if tactic else "(check-sat)"
        if resource_limit:
            command = f"(set-option :rlimit {resource_limit}){command}(set-option :rlimit 0)"
        reply = self._send_commands(command)
        if reply not in ("sat", "unsat") or self.has_dropped_command:
            return SatResult.UNKNOWN
        if reply == "unsat" and self._recorder:
            self._recorder.save_script()
        return SatResult(reply)

    def get_numeric_values(self, terms: Sequence[SmtLinearTerm]) -> list[ExactNumber]:
        """Return rationals at or very near the values of `terms` in the last SAT model."""
        names = list({name: None for term in terms for name in term.coefficients})
        model = dict(zip(names, map(_parse_rational, self._get_model_values(names)), strict=True))
        return [
            sum(
                (coefficient * model[name] for name, coefficient in term.coefficients.items()),
                term.constant,
            )
            for term in terms
        ]

    def get_unsat_core(self) -> list[str]:
        """Return the unverified core of the last UNSAT (assertion names), if `produces_cores`."""
        return cast(list[str], parse_s_expression(self._send_commands("(get-unsat-core)")))

    def get_boolean_values(self, formulas: Sequence[str]) -> list[bool]:
        return [value == "true" for value in self._get_model_values(formulas)]

    def _get_model_values(self, terms: Sequence[str]) -> list[SExpression]:
        if not terms:
            return []
        request = f"(get-value ({' '.join(terms)}))"
        reply = self._send_commands(request)
        if "root-obj" in reply:
            options = "(set-option :pp.decimal true)(set-option :pp.decimal_precision 40)"
            reply = self._send_commands(options, request, "(set-option :pp.decimal false)")
        pairs = cast(list[list[SExpression]], parse_s_expression(reply))
        return [value for _, value in pairs]


def parse_s_expression(text: str) -> SExpression:
    stack: list[list[SExpression]] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token
            stack[-1].append(item)
    return stack[0][0]


def _parse_rational(value: SExpression) -> ExactNumber:
    match value:
        case ["-", operand]:
            return -_parse_rational(operand)
        case ["/", numerator, denominator]:
            return _parse_rational(numerator) / _parse_rational(denominator)
        case ["to_real", operand]:
            return _parse_rational(operand)
    digits = cast(str, value).removesuffix("?").removesuffix(".0")
    return to_exact(Fraction(digits)) if "." in digits else fmpq(digits)
