"""Compiles nested temporal operators to a circuit: signals, and registers updated at each step.

A formula is put in negation normal form. `require` then pushes a trigger down through it, with one
counter for each operator. A subformula that no counter can decide, such as a disjunction of two
operators, is evaluated when its last step is known, over delay lines of its conditions.
"""

from dataclasses import dataclass
from typing import NamedTuple

from progverify.errors import InputError, Position
from progverify.syntax import nodes, typed
from progverify.syntax.limits import MAX_HISTORY, MAX_MONITOR_SIGNALS
from progverify.syntax.nodes import INT, TemporalOperator
from progverify.syntax.typed import CLOCK, Binding, Expr, Formula, Symbol, SymbolKind
from progverify.syntax.typed_formulas import compute_horizon
from progverify.syntax.typed_logic import (
    FALSE,
    TRUE,
    build_comparison,
    build_integer,
    conjoin,
    disjoin,
    negate,
    to_expression,
)

_ZERO, _ONE = build_integer(0), build_integer(1)
_IS_FIRST_STEP = build_comparison(CLOCK, "==", 0)


class MonitorRegister(NamedTuple):
    symbol: Symbol
    initial_value: Expr
    next_value: Expr


@dataclass(frozen=True)
class MonitorCircuit:
    """Each step evaluates `conditions` and `signals` in order, then updates all `registers`.

    A run satisfies the formula if and only if `invariant` is true at every step, and `final` at the
    step where it ends. Only `conditions` read more of the problem than params and the step number.
    """

    conditions: tuple[Binding, ...]
    signals: tuple[Binding, ...]
    registers: tuple[MonitorRegister, ...]
    invariant: Expr
    final: Expr

    @property
    def symbols(self) -> list[Symbol]:
        bindings = (*self.conditions, *self.signals)
        return [*(binding.symbol for binding in bindings), *(row.symbol for row in self.registers)]


@dataclass(frozen=True, eq=False)
class _Junction:
    is_conjunction: bool
    operands: tuple[_Node, ...]
    source: Formula


@dataclass(frozen=True, eq=False)
class _Until:
    """`left until right`, or with `is_release` its dual, `not (not left until not right)`."""

    is_release: bool
    left: _Node
    right: _Node
    bound: int | Expr | None
    source: Formula


# A formula in negation normal form.
_Node = Expr | _Junction | _Until


def compile_formula(name: str, formula: Formula) -> MonitorCircuit:
    """`name` prefixes the names of the circuit's symbols. Raises `InputError` past a limit."""
    compiler = _CircuitCompiler(name, formula.syntax.position)
    compiler.require(_IS_FIRST_STEP, compiler.normalize(formula, is_positive=True))
    return compiler.build_circuit()


def compile_response(name: str, trigger: Expr, goal: Expr) -> MonitorCircuit:
    """Return a circuit whose `final` is true where each `trigger` so far has had its `goal`."""
    compiler = _CircuitCompiler(name, trigger.syntax.position)
    compiler.require_response(trigger, goal)
    return compiler.build_circuit()


def _read(symbol: Symbol) -> Expr:
    return typed.Read(symbol.type, nodes.Name(symbol.name), symbol)


def _select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return typed.If(INT, condition.syntax, ((condition, if_true),), if_false)


def _step_counter(counter: Symbol, operator: str, limit: Expr) -> Expr:
    """The expression `counter + 1` or `counter - 1`, saturating at `limit`."""
    value = typed.Chain(INT, limit.syntax, (_read(counter), _ONE), (operator,))
    return typed.Apply(INT, limit.syntax, "min" if operator == "+" else "max", (value, limit))


class _CircuitCompiler:
    def __init__(self, name: str, position: Position) -> None:
        self._name, self._position = name, position
        self._symbol_count = 0
        self._conditions: list[Binding] = []
        self._signals: list[Binding] = []
        self._registers: list[MonitorRegister] = []
        self._invariants: list[Expr] = []
        self._finals: list[Expr] = []
        self._delay_lines: dict[Expr, list[Expr]] = {}
        self._window_values: dict[tuple[_Node, int, int, bool], Expr] = {}

    def build_circuit(self) -> MonitorCircuit:
        return MonitorCircuit(
            tuple(self._conditions),
            tuple(self._signals),
            tuple(self._registers),
            conjoin(self._invariants),
            conjoin(self._finals),
        )

    def _create_symbol(self, kind: SymbolKind, value_type: nodes.Type) -> Symbol:
        self._symbol_count += 1
        if self._symbol_count > MAX_MONITOR_SIGNALS:
            message = f"the monitor of this formula has more than {MAX_MONITOR_SIGNALS:,} signals"
            raise InputError(message, self._position, "use smaller bounds, or several properties")
        return Symbol(f"{self._name}.{self._symbol_count}", kind, value_type, self._position)

    def _add_condition(self, value: Expr) -> Expr:
        self._conditions.append(Binding(self._create_symbol(SymbolKind.LET, value.type), value))
        return _read(self._conditions[-1].symbol)

    def _add_signal(self, value: Expr) -> Expr:
        """Name `value`, so that expressions which share it do not grow exponentially."""
        if isinstance(value, typed.Read | typed.Literal):
            return value
        self._signals.append(Binding(self._create_symbol(SymbolKind.LET, value.type), value))
        return _read(self._signals[-1].symbol)

    def normalize(self, formula: Formula, is_positive: bool) -> _Node:
        """Return the negation normal form of `formula`, or of its negation."""
        match formula:
            case typed.Negation():
                return self.normalize(formula.operand, not is_positive)
            case typed.Junction():
                operands = [self.normalize(operand, is_positive) for operand in formula.operands]
                is_conjunction = (formula.operator == "and") == is_positive
                return _Junction(is_conjunction, tuple(operands), formula)
            case typed.Temporal():
                operands = [
                    self.normalize(operand, is_positive)
                    for operand in filter(None, (formula.hold, formula.goal))
                ]
                is_release = (formula.operator is TemporalOperator.ALWAYS) == is_positive
                # `always P` is `false release P`, and `eventually P` is `true until P`.
                left = operands[0] if len(operands) == 2 else FALSE if is_release else TRUE
                if isinstance(formula.bound, Expr):
                    self._add_condition(formula.bound)
                return _Until(is_release, left, operands[-1], formula.bound, formula)
        condition = self._add_condition(formula)
        return condition if is_positive else negate(condition)

    def require(self, trigger: Expr, node: _Node) -> None:
        """Require `node` at every step where `trigger` is true."""
        match node:
            case _Junction(is_conjunction=True):
                for operand in node.operands:
                    self.require(trigger, operand)
            case _Junction():
                conditions = [operand for operand in node.operands if isinstance(operand, Expr)]
                others = [operand for operand in node.operands if not isinstance(operand, Expr)]
                if conditions:
                    trigger = self._add_signal(conjoin([trigger, *map(negate, conditions)]))
                if len(others) == 1:
                    self.require(trigger, others[0])
                else:
                    self._require_window(trigger, _Junction(False, tuple(others), node.source))
            case _Until(True, left, right, bound) if isinstance(left, Expr):
                self.require(self._extend_trigger(trigger, left, bound), right)
            case _Until(False, left, right, bound) if isinstance(right, Expr):
                assert bound is not None
                self.require(self._require_goal(trigger, right, to_expression(bound)), left)
            case _Until(False, left, _Until(True, release, hold, int(length)), bound) if (
                left is TRUE and release is FALSE and isinstance(hold, Expr) and bound is not None
            ):
                if trigger is _IS_FIRST_STEP:
                    self._require_first_dwell(hold, length, bound)
                elif isinstance(bound, int) and length <= MAX_HISTORY:
                    self._require_dwell(trigger, hold, length, bound)
                else:
                    self._require_window(trigger, node)
            case _Until():
                self._require_window(trigger, node)
            case typed.Literal(value=True):
                pass
            case _:
                self._invariants.append(disjoin([negate(trigger), node]))

    def _extend_trigger(self, trigger: Expr, release: Expr, bound: int | Expr | None) -> Expr:
        """Return a signal that is true from `trigger` to `release`, for `bound` more steps at most.

        The interval of the latest trigger ends last, so one countdown suffices.
        """
        if trigger is _IS_FIRST_STEP and release is FALSE:
            return TRUE if bound is None else build_comparison(CLOCK, "<=", bound)
        assert bound is not None
        countdown = self._create_symbol(SymbolKind.STATE, INT)
        remaining = _select(trigger, to_expression(bound), _step_counter(countdown, "-", _ZERO))
        self._registers.append(
            MonitorRegister(countdown, _ZERO, _select(release, _ZERO, remaining))
        )
        return self._add_signal(disjoin([trigger, build_comparison(countdown, ">", 0)]))

    def _require_goal(self, trigger: Expr, goal: Expr, bound: Expr) -> Expr:
        """Require `goal` within `bound` steps of each `trigger`. Return the signal for waiting.

        The oldest waiting trigger has the earliest deadline, so its age suffices.
        """
        age = self._create_symbol(SymbolKind.STATE, INT)
        is_triggered = disjoin([trigger, build_comparison(age, ">", 0)])
        is_waiting = self._add_signal(conjoin([is_triggered, negate(goal)]))
        next_age = _select(is_waiting, _step_counter(age, "+", bound), _ZERO)
        self._registers.append(MonitorRegister(age, _ZERO, next_age))
        self._invariants.append(disjoin([negate(is_waiting), build_comparison(age, "<", bound)]))
        self._finals.append(negate(is_waiting))
        return is_waiting

    def require_response(self, trigger: Expr, goal: Expr) -> None:
        trigger, goal = self._add_condition(trigger), self._add_condition(goal)
        was_waiting = self._create_symbol(SymbolKind.STATE, nodes.BOOL)
        is_waiting = conjoin([disjoin([trigger, _read(was_waiting)]), negate(goal)])
        self._registers.append(MonitorRegister(was_waiting, FALSE, is_waiting))
        self._finals.append(negate(is_waiting))

    def _require_first_dwell(self, hold: Expr, length: int, bound: int | Expr) -> None:
        """Require `eventually (always hold for length steps) within bound steps` at step 0."""
        streak = self._create_symbol(SymbolKind.STATE, INT)
        is_complete = build_comparison(streak, ">", length)
        is_kept = self._add_signal(disjoin([is_complete, hold]))
        next_streak = _select(is_kept, _step_counter(streak, "+", build_integer(length + 1)), _ZERO)
        self._registers.append(MonitorRegister(streak, _ZERO, next_streak))
        self._invariants.append(disjoin([build_comparison(CLOCK, "<", bound), is_kept]))
        self._finals.append(is_kept)

    def _require_dwell(self, trigger: Expr, hold: Expr, length: int, bound: int) -> None:
        """Require `eventually (always hold for length steps) within bound steps` at each `trigger`.

        `hold` must be true from `bound` steps after a trigger until it has been true for long
        enough. That takes at least `length` steps, so `age` counts from the delayed trigger.
        """
        streak, age = (self._create_symbol(SymbolKind.STATE, INT) for _ in range(2))
        next_streak = _select(hold, _step_counter(streak, "+", build_integer(length)), _ZERO)
        is_complete = conjoin([hold, build_comparison(streak, ">=", length)])
        *recent, delayed = (self._delay(trigger, lag) for lag in range(length + 1))
        is_waiting = self._add_signal(disjoin([delayed, build_comparison(age, ">", 0)]))
        older = _step_counter(age, "+", build_integer(max(bound - length, 1)))
        next_age = _select(conjoin([is_waiting, negate(is_complete)]), older, _ZERO)
        self._registers += [
            MonitorRegister(streak, _ZERO, next_streak),
            MonitorRegister(age, _ZERO, next_age),
        ]
        is_due = conjoin([is_waiting, build_comparison(age, ">=", bound - length)])
        self._invariants.append(disjoin([hold, negate(disjoin([is_due, *recent[bound:]]))]))
        self._finals.append(disjoin([hold, negate(disjoin([is_waiting, *recent]))]))

    def _require_window(self, trigger: Expr, node: _Junction | _Until) -> None:
        horizon, position = compute_horizon(node.source), node.source.syntax.position
        if not isinstance(horizon, int):
            message = "a bound that reads a ranged param cannot be nested here"
            hint = (
                "use constant bounds in an `or` of two temporal operators,"
                " and where the goal of `eventually` or `until` has one"
            )
            raise InputError(message, position, hint)
        if horizon > MAX_HISTORY:
            message = f"nested in this way, the bounds may add up to at most {MAX_HISTORY:,} steps"
            raise InputError(message, position)
        requirements = [
            disjoin([negate(self._delay(trigger, lag)), self._evaluate_window(node, lag)])
            for lag in range(horizon + 1)
        ]
        self._invariants.append(requirements.pop())
        self._finals += requirements

    def _delay(self, signal: Expr, lag: int) -> Expr:
        """Return the value of `signal` `lag` steps ago, which is false before step 0."""
        if signal is _IS_FIRST_STEP:
            return build_comparison(CLOCK, "==", lag)
        line = self._delay_lines.setdefault(signal, [signal])
        while len(line) <= lag:
            symbol = self._create_symbol(SymbolKind.STATE, nodes.BOOL)
            self._registers.append(MonitorRegister(symbol, FALSE, line[-1]))
            line.append(_read(symbol))
        return line[lag]

    def _evaluate_window(self, node: _Node, lag: int) -> Expr:
        """Return the value that `node` had `lag` steps ago, if the run ends at this step."""
        match node:
            case _Junction():
                if (node, lag, 0, False) not in self._window_values:
                    values = [self._evaluate_window(operand, lag) for operand in node.operands]
                    value = conjoin(values) if node.is_conjunction else disjoin(values)
                    self._window_values[node, lag, 0, False] = self._add_signal(value)
                return self._window_values[node, lag, 0, False]
            case _Until():
                assert isinstance(node.bound, int)
                return self._evaluate_span(node, lag, min(node.bound, lag) + 1, is_left=False)
        return node if isinstance(node, typed.Literal) else self._delay(node, lag)

    def _evaluate_span(self, node: _Until, lag: int, length: int, is_left: bool) -> Expr:
        """Return the value of `node` over only the `length` steps from `lag` steps ago.

        With `is_left`, return whether its left operand holds at all of them or, for a release, at
        any. A span is split at a power of two, so that overlapping spans share their parts.
        """
        if length == 1:
            return self._evaluate_window(node.left if is_left else node.right, lag)
        if (key := (node, lag, length, is_left)) not in self._window_values:
            inner, outer = (disjoin, conjoin) if node.is_release else (conjoin, disjoin)
            head = 1 << (length - 1).bit_length() - 1
            tail_value = self._evaluate_span(node, lag - head, length - head, is_left)
            value = inner([self._evaluate_span(node, lag, head, True), tail_value])
            if not is_left:
                value = outer([self._evaluate_span(node, lag, head, False), value])
            self._window_values[key] = self._add_signal(value)
        return self._window_values[key]
