"""The family of properties for `largest`: one property, over a growing range of one param."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from progverify.check.evidence import PlantChoices
from progverify.domains.exact import round_down, round_up, to_exact
from progverify.errors import InputError
from progverify.model.monitor import compile_monitor
from progverify.prove.queries.attempts import Claim, derive_claim
from progverify.prove.queries.brackets import Bracket
from progverify.prove.queries.families import PropertyFamily, QueryTask
from progverify.syntax.expression_printer import format_expression, format_range
from progverify.syntax.nodes import INT
from progverify.syntax.statement_printer import format_property
from progverify.typecheck.dispatch import build_problem


class ParamRangeFamily(PropertyFamily):
    """The property for every value of the param from the start of the range to `-bound`."""

    sign = -1

    def __init__(self, task: QueryTask) -> None:
        query = task.query
        assert query.range and query.syntax.range and query.syntax.property
        prop = next(prop for prop in task.problem.properties if prop.name == query.property)
        if compile_monitor(prop).is_negated:
            raise InputError(
                f"`largest` needs a property of every run, and `{prop.name}` is about some run",
                query.syntax.property.position,
            )
        self._property, self._range = prop.syntax, query.syntax.range
        self._param_name = format_expression(query.syntax.operand)
        is_integer = self._is_integer_param(task)
        low, high = round_up(query.range[0]), round_down(query.range[1])
        if low > high:
            message = "this range has no float64 value, so it cannot be searched"
            raise InputError(message, self._range.position)
        scale = 0.0 if is_integer else min(high - low, max(abs(low), abs(high)))
        super().__init__(task, Bracket(task.tolerance, is_integer, (-high, -low), scale))

    def _is_integer_param(self, task: QueryTask) -> bool:
        """A param's type depends on its range: `param mass = 1` is an int only as it stands."""
        range_text = format_range(self._range)
        if task.spec.is_grid:
            assert self._range.high
            range_text = "..".join(map(format_expression, (self._range.low, self._range.high)))
        with self._locate_errors(range_text):
            spec = task.spec.with_params({self._param_name: range_text})
            queries = build_problem(spec, task.policy).queries
        return queries[task.problem.queries.index(task.query)].operand.type == INT

    @contextmanager
    def _locate_errors(self, range_text: str) -> Iterator[None]:
        """Name the range in an `InputError`, and point at the query instead of the override."""
        try:
            yield
        except InputError as error:
            is_in_spec = error.at and error.at.source.name != f"--param {self._param_name}"
            message = f"with `{self._param_name}` in {range_text}, {error.message}"
            position = error.at if is_in_spec else self._range.position
            raise InputError(message, position, error.hint) from None

    def _format_range(self, bound: float) -> str:
        first, last = format_expression(self._range.low), self._format_number(-bound)
        return f"{first}..{last}" if self.bracket.is_integer else f"[{first}, {last}]"

    def build_claim(self, bound: float) -> Claim:
        range_text, formula = self._format_range(bound), format_property(self._property)
        spec = self.task.spec.with_params({self._param_name: range_text})
        claim = derive_claim(spec, self.task.policy, self._claim_name, formula, self._property)
        return replace(claim, description=f"{self._param_name} in {range_text}")

    def iter_preferred_bounds(self, is_first_pass: bool) -> Iterator[float]:
        """The whole range, and then its first value."""
        return iter(self.bracket.limits)

    def try_bound(self, bound: float, timeout: float) -> None:
        with self._locate_errors(self._format_range(bound)):
            super().try_bound(bound, timeout)
        if self.bracket.upper == self.bracket.limits[0]:
            self.bracket.lower = self.bracket.upper

    def record_counterexample(self, bound: float, trace: Any, timeout: float) -> None:
        choices, bracket = trace.choices, self.bracket
        values = choices.start if isinstance(choices, PlantChoices) else choices.params
        value = round_up(to_exact(values[self._param_name]))
        if value <= -bracket.limits[1]:
            self.counterexample = trace
        bracket.lower, self.witness = -value + bracket.is_integer, trace

    def get_interval(self) -> tuple[float, float]:
        """The upper end is a value that is refuted, which for an integer is past the answer."""
        low, high = super().get_interval()
        if self.bracket.is_integer and self.witness:
            high += 1
        elif self.proof and not self.witness and low == high:
            assert self.task.query.range
            high = round_up(self.task.query.range[1])
        return low, high
