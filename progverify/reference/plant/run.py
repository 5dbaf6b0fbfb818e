"""Executes a policy in a plant, one phase of a step at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from progverify.domains.exact import EXACT, ExactNumber, PrecisionError
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import ArithmeticFaultError, NumberDomain
from progverify.reference.expressions import EvaluationError, Frame, ProductCache, Value, evaluate
from progverify.reference.plant import ode
from progverify.syntax.limits import MAX_HISTORY
from progverify.syntax.typed import (
    CLOCK,
    Binding,
    Choice,
    Expr,
    Flow,
    PlantProblem,
    Symbol,
    SymbolKind,
)


class PlantRun:
    """At each step call `set_inputs`, `read_sensors`, `run_policy` and, unless `is_done`,
    `advance_step`.

    The policy computes in float64. The plant computes in `plant_domain`, which is exact unless the
    run is to be compared with a simulation. Any phase may raise `EvaluationError`.
    """

    def __init__(
        self, problem: PlantProblem, start: Mapping[str, Value], plant_domain: NumberDomain = EXACT
    ) -> None:
        self.problem = problem
        self.plant_domain = plant_domain
        self.frames: list[dict[Symbol, Value]] = [{CLOCK: 0}]
        # With a flow: the frames at the sample times strictly inside the last period.
        self.intermediate_frames: list[dict[Symbol, Value]] = []
        # After `advance_step` fails to enclose a flow: (fraction of the period, frame) for the part
        # of its solution that can be enclosed. They are computed on demand.
        self.partial_solution: Iterator[tuple[ExactNumber, Frame]] = iter(())
        self._action_limits = {action.symbol: action.limits for action in problem.actions}
        # A fault in the initial state is raised only after the assumptions are found to hold.
        self._start_fault: EvaluationError | None = None
        for definition in problem.start:
            if isinstance(definition, Choice):
                self.frames[0][definition.symbol] = start[definition.symbol.name]
                continue
            try:
                self._apply_bindings([definition])
            except EvaluationError as fault:
                self._start_fault = self._start_fault or fault
        for memory in problem.policy.memory:
            self.frames[0][memory.symbol] = self.evaluate_expression(memory.value, FLOAT64)

    @property
    def t(self) -> int:
        return len(self.frames) - 1

    def evaluate_expression(self, expr: Expr, domain: NumberDomain | None = None) -> Value:
        """Evaluate `expr` at the current step in `domain`, which defaults to `plant_domain`."""
        return evaluate(expr, self.frames, self.t, domain or self.plant_domain)

    def _apply_bindings(self, bindings: Iterable[Binding]) -> None:
        products: ProductCache = {}
        for binding in bindings:
            value = evaluate(binding.value, self.frames, self.t, self.plant_domain, products)
            self.frames[-1][binding.symbol] = value

    def set_inputs(self, inputs: Mapping[str, Value]) -> bool:
        """Set this step's inputs, and return whether the assumptions hold."""
        for choice in self.problem.inputs:
            self.frames[-1][choice.symbol] = inputs[choice.symbol.name]
        assumptions = self.problem.assumptions if self.t else self.problem.all_assumptions
        try:
            is_allowed = all(self.evaluate_expression(assumption) for assumption in assumptions)
        except EvaluationError:
            return False
        if is_allowed and self._start_fault:
            raise self._start_fault
        return is_allowed

    def read_sensors(self) -> None:
        self._apply_bindings(self.problem.sensors)

    def run_policy(self) -> None:
        """Run the policy, and clip its actions."""
        products: ProductCache = {}
        for binding in self.problem.policy.bindings:
            value = evaluate(binding.value, self.frames, self.t, FLOAT64, products)
            if limits := self._action_limits.get(binding.symbol):
                value = min(max(value, limits[0]), limits[1])
            self.frames[-1][binding.symbol] = value

    def is_done(self) -> bool:
        return any(
            self.evaluate_expression(condition) for condition in self.problem.done_conditions
        )

    def advance_step(self) -> None:
        """Move to the next step."""
        frame = self.frames[-1]
        for symbol, next_symbol in self.problem.next_symbols.items():
            frame.setdefault(next_symbol, frame[symbol])
        self._apply_bindings(self.problem.step)
        if self.problem.flow:
            self._integrate_flow(self.problem.flow)
        next_frame = {
            symbol: value for symbol, value in frame.items() if symbol.kind is SymbolKind.PARAM
        }
        next_frame |= {
            symbol: frame[next_symbol] for symbol, next_symbol in self.problem.next_symbols.items()
        }
        self.frames.append(next_frame | {CLOCK: self.t + 1})

    def compute_reward(self) -> Value:
        """Return the reward of the last transition."""
        if self.problem.reward is None:
            return self.plant_domain.convert(0)
        return evaluate(self.problem.reward, self.frames, self.t - 1, self.plant_domain)

    def evaluate_at_sample(self, expr: Expr, sample: Frame, domain: NumberDomain = EXACT) -> Value:
        """Evaluate `expr` at `sample`, a frame inside the last period."""
        return _evaluate_within_period(expr, self.frames[:-1], sample, domain, {})

    def evaluate_in_partial_solution(self, expr: Expr, sample: Frame) -> Value:
        """Evaluate `expr` at `sample`, a frame of `partial_solution`."""
        return _evaluate_within_period(expr, self.frames, sample, EXACT, {})

    def _integrate_flow(self, flow: Flow) -> None:
        lets = [binding for binding in flow.bindings if binding.symbol.kind is SymbolKind.LET]
        equations = [
            binding for binding in flow.bindings if binding.symbol.kind is SymbolKind.STATE
        ]
        states = [binding.symbol for binding in equations]
        self._apply_bindings(lets)
        start_frame = self.frames[-1]

        def build_frame(point: list[Value], domain: NumberDomain) -> dict[Symbol, Value]:
            frame = start_frame | dict(zip(states, point, strict=True))
            products: ProductCache = {}
            for binding in (*self.problem.sensors, *lets):
                frame[binding.symbol] = _evaluate_within_period(
                    binding.value, self.frames, frame, domain, products
                )
            return frame

        def compute_derivatives(point: list[Value], domain: NumberDomain) -> list[Value]:
            frame = build_frame(point, domain)
            products: ProductCache = {}
            return [
                _evaluate_within_period(binding.value, self.frames, frame, domain, products)
                for binding in equations
            ]

        integrate = ode.integrate_floats if self.plant_domain is FLOAT64 else ode.integrate_balls
        start_state = [self.plant_domain.convert(start_frame[state]) for state in states]

        def iter_partial_frames() -> Iterator[tuple[ExactNumber, Frame]]:
            period = self.evaluate_expression(flow.period)
            for fraction, point in ode.iter_partial_solution(
                compute_derivatives, start_state, period
            ):
                yield fraction, build_frame(point, self.plant_domain)

        try:
            *inner_states, end_state = (
                integrate(compute_derivatives, start_state, self.evaluate_expression(flow.period))
                if states
                else [[]]
            )
        except PrecisionError:
            self.partial_solution = iter_partial_frames()
            raise
        except ArithmeticFaultError as fault:
            raise EvaluationError(fault, flow.period.syntax.position) from None
        self.intermediate_frames = [build_frame(point, self.plant_domain) for point in inner_states]
        start_frame.update(
            zip(map(self.problem.next_symbols.__getitem__, states), end_state, strict=True)
        )


def _evaluate_within_period(
    expr: Expr, frames: Sequence[Frame], sample: Frame, domain: NumberDomain, products: ProductCache
) -> Value:
    """Evaluate `expr` with `sample` replacing the last of `frames`; the history is unchanged."""
    history = frames[-1 - MAX_HISTORY : -1] or frames
    return evaluate(expr, [*history, sample], len(history), domain, products)
