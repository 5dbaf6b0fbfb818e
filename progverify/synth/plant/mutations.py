"""The structural mutation operators of the evolution strategy: random growth and pruning."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from progverify.syntax import nodes
from progverify.syntax.machine_nodes import START, Machine, Mode, Target, Transition
from progverify.syntax.nodes import REAL, Expr
from progverify.syntax.traversal import replace_node, transform_tree, walk_nodes
from progverify.syntax.typed import Action
from progverify.synth.plant.expression_generator import ExpressionGenerator, split_terms, sum_terms
from progverify.transforms.clamps import Clamp
from progverify.transforms.holes import (
    ControllerTree,
    ValuedHole,
    collect_holes,
    iter_mutable_nodes,
)

# The probability that a machine's mutation changes its transitions. Switching between simple modes
# generalizes to new conditions better than arithmetic does.
_TRANSITION_MUTATION_PROBABILITY = 0.95
# The probability that a new or mutated expression is split by the value of a discrete sensor.
_CASE_SPLIT_PROBABILITY = 0.3


def _iter_leaves(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, nodes.If):
        for branch in (*(value for _, value in expr.arms), expr.otherwise):
            yield from _iter_leaves(branch)
    else:
        yield expr


def _collect_guards(tree: ControllerTree) -> list[Expr]:
    branch_guards = [
        guard
        for node in iter_mutable_nodes(tree)
        if isinstance(node, nodes.If)
        for guard, _ in node.arms
    ]
    return branch_guards + [
        node.guard for node in walk_nodes(tree) if isinstance(node, Transition) and node.guard
    ]


def _copy_with_new_holes(expr: Expr) -> Expr:
    return transform_tree(
        expr,
        lambda node: replace(node, original_value=None) if isinstance(node, ValuedHole) else None,
    )


def _build_machine(modes: list[Mode], transitions: list[Transition]) -> Machine:
    """Build a machine of the reachable modes, numbered in breadth-first order.

    A mode whose transitions are all guarded gets a default self-loop.
    """
    names = [START]
    for name in names:
        names += dict.fromkeys(
            transition.targets[0].name
            for transition in transitions
            if transition.name == name and transition.targets[0].name not in names
        )
    new_names = {name: f"m{index}" if index else START for index, name in enumerate(names)}
    statements: list[Any] = [
        replace(mode, name=new_names[name]) for name in names for mode in modes if mode.name == name
    ]
    for name in names:
        outgoing = [
            transition
            for transition in transitions
            if transition.name == name and transition.targets[0].name != name
        ]
        outgoing = outgoing[
            : next(
                (index + 1 for index, transition in enumerate(outgoing) if not transition.guard),
                None,
            )
        ]
        statements += [
            Transition(
                new_names[name], (Target(new_names[transition.targets[0].name]),), transition.guard
            )
            for transition in outgoing
        ]
        if all(transition.guard for transition in outgoing):
            statements.append(Transition(new_names[name], (Target(new_names[name]),)))
    return Machine(tuple(statements))


def _split_machine(machine: Machine) -> tuple[list[Mode], list[Transition]]:
    modes = [statement for statement in machine.statements if isinstance(statement, Mode)]
    transitions = [
        statement for statement in machine.statements if isinstance(statement, Transition)
    ]
    return modes, transitions


def create_constant_controller(actions: Iterable[Action]) -> nodes.Controller:
    """A controller that assigns each action a constant."""
    generator = ExpressionGenerator([], {}, random.Random(0))
    return nodes.Controller(
        tuple(
            nodes.Assignment(action.symbol.name, generator.sample_constant(action))
            for action in actions
        )
    )


def create_constant_policy(actions: Iterable[Action], is_machine: bool) -> ControllerTree:
    """Return a constant controller or, if `is_machine`, a machine with it as its only mode."""
    controller = create_constant_controller(actions)
    if not is_machine:
        return controller
    return _build_machine(
        [Mode("new", nodes.Block(controller.statements))], [Transition(START, (Target("new"),))]
    )


class Mutator:
    def __init__(
        self,
        generator: ExpressionGenerator,
        actions: list[Action],
        max_modes: int,
        clamp: Clamp | None,
    ) -> None:
        """With a clamp, its channels replace `actions`."""
        self.clamp = clamp
        if clamp:
            actions = [channel.action for channel in clamp.channels]
        self.generator, self.rng = generator, generator.rng
        self.actions, self.max_modes = {action.symbol.name: action for action in actions}, max_modes

    def _sample_mode(self, name: str) -> Mode:
        lines = (
            nodes.Assignment(name, self.generator.sample_constant(action))
            for name, action in self.actions.items()
        )
        return Mode(name, nodes.Block(tuple(lines)))

    def sample_tree(self, is_machine: bool) -> ControllerTree:
        if is_machine:
            return _build_machine([self._sample_mode("new")], [Transition(START, (Target("new"),))])
        if clamp := self.clamp:
            return clamp.wrap_statements(
                clamp.assign_channel(channel, self.generator.sample_initial_value(channel.action))
                for channel in clamp.channels
            )
        lines = []
        for name, action in self.actions.items():
            value = self.generator.sample_leaf(action)
            if action.symbol.type != REAL:
                alternatives = (self.generator.sample_leaf(action) for _ in range(16))
                alternative = next((leaf for leaf in alternatives if leaf != value), value)
                value = nodes.If(
                    ((self.generator.sample_guard(is_multivariate=True), alternative),), value
                )
            if self.generator.has_categories and self.rng.random() < _CASE_SPLIT_PROBABILITY:
                value = self.generator.sample_case_split(partial(_copy_with_new_holes, value))
            lines.append(nodes.Assignment(name, value))
        return nodes.Controller(tuple(lines))

    def mutate_tree(self, tree: ControllerTree, is_generated: bool) -> ControllerTree:
        """Unless `is_generated`, `tree` is the user's: it only grows, and keeps its transitions."""
        rng = self.rng
        if is_generated and rng.random() < 0.15:
            return rng.choice([*iter_pruned_trees(tree)] or [tree])
        if (
            is_generated
            and isinstance(tree, Machine)
            and rng.random() < _TRANSITION_MUTATION_PROBABILITY
        ):
            return self._mutate_transitions(tree)
        if (guards := _collect_guards(tree)) and rng.random() < 0.3:
            guard = rng.choice(guards)
            return replace_node(tree, guard, self._mutate_guard(guard, is_generated))
        line, action = rng.choice(self._collect_action_lines(tree))
        leaf = rng.choice(
            [*_iter_leaves(line.value)] if is_generated or rng.random() < 0.5 else [line.value]
        )
        return replace_node(tree, leaf, self._mutate_leaf(leaf, action, is_generated))

    def _collect_action_lines(self, tree: ControllerTree) -> list[tuple[Any, Action]]:
        first_action, action_lines = next(iter(self.actions.values())), list[tuple[Any, Action]]()
        for line in iter_mutable_nodes(tree):
            if isinstance(line, nodes.BareExpression):
                action_lines.append((line, first_action))
            elif isinstance(line, nodes.Assignment | nodes.Let):
                # A vector is mutated as a whole, at the scale of its first element.
                first_element = self.actions.get(nodes.format_element_name(line.name, 0))
                if action := self.actions.get(line.name, first_element):
                    action_lines.append((line, action))
        return action_lines

    def collect_real_expressions(self, tree: ControllerTree) -> list[tuple[Expr, Action]]:
        """Return each expression that is assigned to a real action, with that action."""
        return [
            (line.value, action)
            for line, action in self._collect_action_lines(tree)
            if action.symbol.type == REAL
        ]

    def _mutate_guard(self, guard: Expr, is_generated: bool) -> Expr:
        choice = self.rng.random()
        if (
            isinstance(guard, nodes.Chain)
            and guard.operators in (("<",), (">",), ("<=",), (">=",))
            and choice < 0.6
        ):
            operand, threshold = guard.operands
            scale = 2 * threshold.scale if isinstance(threshold, ValuedHole) else 1.0
            return replace(
                guard,
                operands=(
                    sum_terms([*split_terms(operand), self.generator.sample_term(scale)]),
                    threshold,
                ),
            )
        if is_generated and choice < 0.85:
            return self.generator.sample_guard()
        return nodes.Chain(
            (guard, self.generator.sample_guard(is_multivariate=False)),
            (self.rng.choice(("and", "or")),),
        )

    def _mutate_leaf(self, leaf: Expr, action: Action, is_generated: bool) -> Expr:
        generator, choice, is_real = self.generator, self.rng.random(), action.symbol.type == REAL
        if (
            is_generated
            and generator.has_categories
            and self.rng.random() < _CASE_SPLIT_PROBABILITY
        ):
            return generator.sample_case_split(
                partial(_copy_with_new_holes, leaf)
                if collect_holes(leaf)
                else partial(generator.sample_constant, action)
            )
        if is_real and choice < 0.45:
            return sum_terms(
                [*split_terms(leaf), generator.sample_term(generator.get_action_scale(action))]
            )
        if is_real and not is_generated and choice < 0.7:
            action_scale = generator.get_action_scale(action)
            low, high = action.limits or (-action_scale, action_scale)
            return nodes.Call(
                "clip",
                (
                    leaf,
                    ValuedHole(value=low, scale=action_scale),
                    ValuedHole(value=high, scale=action_scale),
                ),
            )
        if is_generated and choice > 0.9:
            return generator.sample_leaf(action)
        alternatives = [generator.sample_constant(action)]
        # Sampled even if unused: skipping it would change the random sequence for a given seed.
        new_leaves = [generator.sample_leaf(action), _copy_with_new_holes(leaf)]
        if is_real and is_generated:
            alternatives += new_leaves
        return nodes.If(((generator.sample_guard(), self.rng.choice(alternatives)),), leaf)

    def _mutate_transitions(self, machine: Machine) -> Machine:
        rng, (modes, transitions) = self.rng, _split_machine(machine)
        source, target = (rng.choice(modes).name for _ in range(2))
        choice = rng.random()
        switches = [
            transition
            for transition in transitions
            if transition.name not in (START, transition.targets[0].name)
        ]

        def insert_transition(source_name: str, target_name: str) -> None:
            transitions.insert(
                rng.choice((0, len(transitions))),
                Transition(
                    source_name,
                    (Target(target_name),),
                    self.generator.sample_guard(is_multivariate=False),
                ),
            )

        if len(modes) < self.max_modes and (choice < 0.3 or not switches):
            modes.append(self._sample_mode("new"))
            insert_transition(source, "new")
            if rng.random() < 0.7:
                insert_transition("new", rng.choice((source, target)))
        elif choice < 0.45 or not switches:
            insert_transition(source, target)
        elif choice < 0.5:
            modes = [
                self._sample_mode(mode.name) if mode.name == source else mode for mode in modes
            ]
        else:
            for old_transition in rng.sample(
                switches, min(2 if choice > 0.8 else 1, len(switches))
            ):
                new_transition = replace(
                    old_transition, guard=self.generator.sample_guard(is_multivariate=False)
                )
                new_transition = (
                    replace(old_transition, targets=(Target(target),))
                    if choice < 0.55
                    else new_transition
                )
                transitions = [
                    new_transition if transition is old_transition else transition
                    for transition in transitions
                ]
        return _build_machine(modes, transitions)


def iter_pruned_trees(tree: ControllerTree) -> Iterator[ControllerTree]:
    """Yield copies of `tree` without one mode, transition, branch, guard, term or factor."""
    if isinstance(tree, Machine):
        modes, transitions = _split_machine(tree)
        for removed_mode in modes:
            for replacement_name in (mode.name for mode in modes if mode is not removed_mode):
                yield _build_machine(
                    modes,
                    [
                        replace(other, targets=(Target(replacement_name),))
                        if other.targets[0].name == removed_mode.name
                        else other
                        for other in transitions
                    ],
                )
        yield from (
            _build_machine(modes, [other for other in transitions if other is not transition])
            for transition in transitions
            if transition.guard
        )
        for transition in (other for other in transitions if other.guard):
            yield _build_machine(
                modes,
                [
                    replace(other, guard=None) if other is transition else other
                    for other in transitions
                ],
            )
    for node in iter_mutable_nodes(tree):
        match node:
            case nodes.If(arms, otherwise):
                for branch in (otherwise, *(value for _, value in arms)):
                    yield replace_node(tree, node, branch)
            case nodes.Chain(operands, (("+" | "and" | "or") as operator, *_)) if collect_holes(
                node
            ):
                for index in range(len(operands)):
                    other_operands = operands[:index] + operands[index + 1 :]
                    yield replace_node(
                        tree,
                        node,
                        nodes.Chain(other_operands, (operator,) * (len(other_operands) - 1))
                        if other_operands[1:]
                        else other_operands[0],
                    )
            case nodes.Chain(
                (ValuedHole(value=1.0 | -1.0 as sign), first, *other_operands), ("*", *operators)
            ):
                first = first if sign > 0 else nodes.Unary("-", first)
                yield replace_node(
                    tree,
                    node,
                    nodes.Chain((first, *other_operands), tuple(operators))
                    if other_operands
                    else first,
                )
            case nodes.Chain(
                (nodes.Chain((ValuedHole(value=gain), sensor), ("*",)), ValuedHole() as threshold),
                ("<" | ">" as relation,),
            ) if gain:
                threshold = replace(
                    threshold, value=threshold.value / gain, scale=threshold.scale / abs(gain)
                )
                yield replace_node(
                    tree,
                    node,
                    nodes.Chain(
                        (sensor, threshold), ("<" if (relation == "<") == (gain > 0) else ">",)
                    ),
                )
