"""Behavioral cloning: the error between a controller's actions and the demonstrated ones."""

from dataclasses import replace

import numpy as np

from progverify.domains.intervals import Array
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.runner.plant import kernel
from progverify.runner.plant.batches import END_STATUS, TOTAL_REWARD
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.syntax.typed import PlantProblem, Symbol, SymbolKind
from progverify.synth.demonstrations import DemonstrationSet
from progverify.synth.plant.expression_generator import sum_terms
from progverify.synth.plant.sketch import EpisodeBatch, Sketch
from progverify.transforms.holes import ControllerTree, build_numeral
from progverify.typecheck.loading import Spec

# A real action is reproduced if its error is at most this fraction of its standard deviation.
AGREEMENT_TOLERANCE = 0.01
_DEMO_ACTION_TEMPLATE = "{} shown"


class ImitationProblem:
    """The demonstrations become the inputs of an open loop, whose reward is the squared error."""

    def __init__(
        self, spec: Spec, problem: PlantProblem, sensors: list[Symbol], demos: DemonstrationSet
    ) -> None:
        actions_with_default = {
            line.name for line in spec.lines if isinstance(line, nodes.Action) and line.default
        }
        self.actions = [
            action.symbol
            for action in problem.actions
            if nodes.split_element_name(action.symbol.name)[0] not in actions_with_default
            or demos.has_column(action.symbol.name)
        ]
        fixed_params = {
            binding.symbol
            for binding in problem.start
            if binding.symbol.kind is SymbolKind.PARAM and binding not in problem.start_choices
        }
        self.runs = demos.to_columns(
            [*(symbol for symbol in sensors if symbol not in fixed_params), *self.actions]
        )
        self.observations = {
            name: np.concatenate([run[name] for run in self.runs]) for name in self.runs[0]
        }
        self.action_stds = {
            symbol.name: float(self.observations[symbol.name].std()) or 1.0
            for symbol in self.actions
        }
        varying_symbols = [
            (symbol.name, symbol.type)
            for symbol in problem.get_symbols(SymbolKind.STATE, SymbolKind.INPUT, SymbolKind.SENSOR)
        ]
        lines = [
            line
            for line in spec.lines
            if isinstance(line, nodes.Function | nodes.Action | nodes.Constant)
            or getattr(line, "kind", "") == "param"
        ]
        # The declaration for a vector's last element replaces those for the others.
        inputs = {}
        for element_name, value_type in varying_symbols + [
            (_DEMO_ACTION_TEMPLATE.format(symbol.name), symbol.type) for symbol in self.actions
        ]:
            bounds = (
                nodes.Interval(build_numeral(-(2**53)), build_numeral(2**53))
                if value_type.is_numeric
                else None
            )
            name, index = nodes.split_element_name(element_name)
            size = None if index is None else nodes.Integer(index + 1)
            inputs[name] = nodes.Variable(name, "input", value_type, bounds, size=size)
        lines += inputs.values()
        lines += [
            nodes.Sensor(nodes.split_element_name(symbol.name)[0], None) for symbol in sensors
        ]
        lines.append(
            nodes.Clause(
                "reward",
                sum_terms([self._build_error_expression(symbol) for symbol in self.actions]),
            )
        )
        self.spec = replace(spec, lines=tuple(lines))

    def _build_error_expression(self, action: Symbol) -> Expr:
        operands = nodes.Name(action.name), nodes.Name(_DEMO_ACTION_TEMPLATE.format(action.name))
        if action.type != nodes.REAL:
            return nodes.If(((nodes.Chain(operands, ("==",)), build_numeral(0)),), build_numeral(1))
        # The deviation is rounded to a power of 2, so other demonstrations rarely need
        # recompilation.
        return nodes.Power(
            nodes.Chain(
                (
                    nodes.Chain(operands, ("-",)),
                    build_numeral(2.0 ** round(np.log2(self.action_stds[action.name]))),
                ),
                ("/",),
            ),
            build_numeral(2),
        )

    def build_scripts(self, sketch: Sketch) -> list[tuple[Array, int]]:
        choices, scripts = [*sketch.problem.start_choices, *sketch.problem.inputs], []
        for run in self.runs:
            length = len(next(iter(run.values())))
            columns = {
                **run,
                **{
                    _DEMO_ACTION_TEMPLATE.format(symbol.name): run[symbol.name]
                    for symbol in self.actions
                },
            }
            script = [
                columns.get(choice.symbol.name, np.full(length, compute_sampling_bounds(choice)[0]))
                for choice in choices
            ]
            scripts.append((np.column_stack(script), length))
        return scripts


class ImitationEvaluator:
    """Evaluates one tree on the demonstrations."""

    def __init__(self, imitation: ImitationProblem, tree: ControllerTree) -> None:
        self.imitation, self.sketch = imitation, Sketch(imitation.spec, tree)
        self._scripts = imitation.build_scripts(self.sketch)
        self._episodes = EpisodeBatch(self._scripts[0][0].shape[1])
        for script, length in self._scripts:
            self._episodes.add_scripted_episode(script, length)

    def compute_mean_squared_errors(self, values: Array) -> Array:
        """Return the standardized mean squared error for each row of `values`."""
        results = self.sketch.run_episodes(values, self._episodes, 0)
        errors = results[..., TOTAL_REWARD].sum(1) / sum(length for _, length in self._scripts)
        return np.where(
            (results[..., END_STATUS] == kernel.RUNNING).all(1), np.minimum(errors, 1e100), 1e100
        )

    def compute_residuals(self, values: Array) -> Array:
        """Return the error of each action at each step: standardized if real, and else 0 or 1."""
        residuals = []
        for (script, length), run in zip(self._scripts, self.imitation.runs, strict=True):
            episode = EpisodeBatch(script.shape[1]).add_scripted_episode(script, length - 1)
            columns = self.sketch.record_trace(episode, 0, values)
            rows = np.ones((length, len(self.imitation.actions)))
            for index, action in enumerate(self.imitation.actions):
                errors = columns[action.name] - run[action.name][: len(columns[action.name])]
                rows[: len(errors), index] = (
                    errors / self.imitation.action_stds[action.name]
                    if action.type == nodes.REAL
                    else errors != 0
                )
            residuals.append(rows)
        return np.nan_to_num(np.concatenate(residuals), nan=1e6, posinf=1e6, neginf=-1e6)

    def compute_agreement(self) -> float:
        return float(
            (abs(self.compute_residuals(self.sketch.values)) <= AGREEMENT_TOLERANCE).all(1).mean()
        )
