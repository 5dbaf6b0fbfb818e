"""Builds the AST during parsing. No Lark type appears in the result."""

import math
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from lark import Token, Transformer

from progverify.errors import InputError, Position
from progverify.syntax import claims, nodes
from progverify.syntax.lark_parser import (
    CURRENT_SOURCE,
    RuleChildren,
    get_name_positions,
    get_token_position,
)
from progverify.syntax.limits import MAX_INTEGER, MAX_NESTING, MAX_OPERATIONS
from progverify.syntax.nodes import QueryKind, TemporalOperator

_ASCII_OPERATORS = {"−": "-", "≤": "<=", "≥": ">=", "≠": "!="}


def make_nesting_error(position: Position) -> InputError:
    return InputError(
        f"nested more than {MAX_NESTING:,} levels deep",
        position,
        "name some subexpressions with `let`",
    )


def make_operation_limit_error(position: Position) -> InputError:
    return InputError(f"after inlining, this has more than {MAX_OPERATIONS:,} operations", position)


def _normalize_operator(token: Token) -> str:
    return _ASCII_OPERATORS.get(token.value) or str(token.value).lower()


def _make_overflow_error(position: Position) -> InputError:
    return InputError("this number is too large for float64", position)


def _normalize_target(name: str, token: Token) -> str:
    """Remove the leading zeros of the index in `name`, if it has one."""
    array_name, bracket, index = name.partition("[")
    if len(index) > len(str(MAX_INTEGER)):
        raise InputError("this index is too large", get_token_position(token))
    return nodes.format_element_name(array_name, int(index[:-1])) if bracket else name


def _iter_root_expressions(node: object) -> Iterator[nodes.Expr]:
    """Yield the outermost expressions in a statement or a file."""
    if isinstance(node, nodes.Expr):
        yield node
    elif isinstance(node, nodes.Node):
        for field in fields(node):
            if field.compare:
                yield from _iter_root_expressions(getattr(node, field.name))
    elif isinstance(node, tuple):
        for child in node:
            yield from _iter_root_expressions(child)


def check_nesting_depth(tree: nodes.Node) -> None:
    """Reject a tree that is too deep for the recursive traversals."""
    for root in _iter_root_expressions(tree):
        for expr, depth in nodes.walk_expression(root):
            if depth > MAX_NESTING:
                raise make_nesting_error(expr.position)


class AstBuilder(Transformer[Token, Any]):
    """One method for each rule of expr.lark, ctl.lark and spec.lark, in their order."""

    def conditional(self, children: RuleChildren) -> nodes.If:
        arms = tuple(zip(children[1:-2:5], children[3:-2:5], strict=True))
        return nodes.build_conditional(arms, children[-1], get_token_position(children[0]))

    def _build_chain(self, children: RuleChildren) -> nodes.Chain:
        operators = tuple([_normalize_operator(token) for token in children[1::2]])
        return nodes.Chain(tuple(children[::2]), operators, position=children[0].position)

    implication = disjunction = conjunction = comparison = sum = product = _build_chain

    def unary(self, children: RuleChildren) -> nodes.Expr:
        sign, operand = children
        if sign == "+":
            return operand
        return nodes.Unary(_normalize_operator(sign), operand, position=get_token_position(sign))

    def power(self, children: RuleChildren) -> nodes.Power:
        return nodes.Power(children[0], children[1], position=children[0].position)

    def index(self, children: RuleChildren) -> nodes.Expr:
        array, *indices = children
        if isinstance(array, nodes.Name) and "[" not in array.name:
            match indices:
                case [nodes.Integer(value)]:
                    name = nodes.format_element_name(array.name, value)
                    return nodes.Name(name, position=array.position)
                case [row, column]:
                    return nodes.Cell(array.name, row, column, position=array.position)
        return nodes.Index(array, tuple(indices), position=array.position)

    def integer(self, children: RuleChildren) -> nodes.Integer | nodes.Real:
        digits = children[0].lstrip("0") or "0"
        if len(digits) > len(str(MAX_INTEGER)) or int(digits) > MAX_INTEGER:
            return self.real(children)
        return nodes.Integer(int(digits), position=get_token_position(children[0]))

    def real(self, children: RuleChildren) -> nodes.Real:
        spelling = children[0].replace("−", "-")
        if math.isinf(value := float(spelling)):
            raise _make_overflow_error(get_token_position(children[0]))
        return nodes.Real(value, spelling, position=get_token_position(children[0]))

    def truth(self, children: RuleChildren) -> nodes.Boolean:
        return nodes.Boolean(
            children[0].lower() == "true", position=get_token_position(children[0])
        )

    def name(self, children: RuleChildren) -> nodes.Name:
        return nodes.Name(children[0].value, position=get_token_position(children[0]))

    def primed(self, children: RuleChildren) -> nodes.Primed:
        name = _normalize_target(children[0][:-1], children[0])
        return nodes.Primed(name, position=get_token_position(children[0]))

    def call(self, children: RuleChildren) -> nodes.Call:
        return nodes.Call(
            children[0].value, tuple(children[1:]), position=get_token_position(children[0])
        )

    def quantified(self, children: RuleChildren) -> nodes.Quantified:
        name, *indices, body = children
        names = tuple(index.name for index in indices if isinstance(index, nodes.Name))
        if not len(indices) == len(set(names)) == 2:
            hint = f"write `{name}(r, c: ...)`"
            raise InputError(
                "expected a name for the row and one for the column", indices[0].position, hint
            )
        return nodes.Quantified(name.value, names, body, position=get_token_position(name))

    def cell(self, children: RuleChildren) -> nodes.Cell:
        return nodes.Cell(
            children[0].value, children[1], children[2], position=get_token_position(children[0])
        )

    def load(self, children: RuleChildren) -> nodes.Load:
        name, path = children
        if name.lower() != "load":
            raise InputError("only `load` takes a quoted path", get_token_position(path))
        return nodes.Load(path[1:-1], position=get_token_position(name))

    def array(self, children: RuleChildren) -> nodes.Expr:
        items = [child for child in children if not isinstance(child, Token)]
        return nodes.build_array(items, get_token_position(children[0]))

    def numeric_row(self, children: RuleChildren) -> nodes.NumericRow:
        position = get_token_position(children[0])
        row = nodes.build_numeric_row(children[0][1:-1].replace(",", " ").split(), position)
        if any(map(math.isinf, row.values)):
            index = list(map(math.isinf, row.values)).index(True)
            offset = len(children[0]) - len(children[0][1:].split(",", index)[-1].lstrip())
            raise _make_overflow_error(position._replace(offset=position.offset + offset))
        return row

    def hole(self, children: RuleChildren) -> nodes.Hole:
        return nodes.Hole(children[1], position=get_token_position(children[0]))

    def always(self, children: RuleChildren) -> nodes.Temporal:
        keyword, hold, bound = children
        position = get_token_position(keyword)
        return nodes.Temporal(TemporalOperator.ALWAYS, hold, None, bound, position=position)

    def eventually(self, children: RuleChildren) -> nodes.Temporal:
        keyword, goal, bound = children
        position = get_token_position(keyword)
        return nodes.Temporal(TemporalOperator.EVENTUALLY, None, goal, bound, position=position)

    def until(self, children: RuleChildren) -> nodes.Temporal:
        hold, goal, bound = children
        return nodes.Temporal(TemporalOperator.UNTIL, hold, goal, bound, position=hold.position)

    def interval(self, children: RuleChildren) -> nodes.Interval:
        return nodes.Interval(children[1], children[3], position=get_token_position(children[0]))

    def _get_only_child(self, children: RuleChildren) -> Any:
        return children[0]

    type_note = value = size = membership = default = _get_only_child

    def type_name(self, children: RuleChildren) -> nodes.Type:
        return nodes.Type(children[0].lower())

    def enumeration(self, children: RuleChildren) -> nodes.Type:
        return nodes.Type("enumeration", self.parameters(children))

    def function(self, children: RuleChildren) -> nodes.Function:
        keyword, name, parameters, body = children
        return nodes.Function(name.value, parameters, body, **get_name_positions(keyword, name))

    def parameters(self, children: RuleChildren) -> tuple[str, ...]:
        names: dict[str, None] = {}
        for token in children:
            if token.value in names:
                raise InputError(f"`{token}` is listed twice", get_token_position(token))
            names[token.value] = None
        return tuple(names)

    def let(self, children: RuleChildren) -> nodes.Let:
        keyword, name, value = children
        return nodes.Let(name.value, value, **get_name_positions(keyword, name))

    def constant(self, children: RuleChildren) -> nodes.Constant:
        keyword, name, value = children
        return nodes.Constant(name.value, value, **get_name_positions(keyword, name))

    def update(self, children: RuleChildren) -> nodes.Update:
        name, value = children
        return nodes.Update(
            _normalize_target(name[:-1], name), value, **get_name_positions(name, name)
        )

    # ctl.lark

    def controller(self, children: RuleChildren) -> nodes.Controller:
        return nodes.Controller(tuple(children), position=children[0].position)

    def bare_controller(self, children: RuleChildren) -> nodes.Controller:
        return self.controller([nodes.BareExpression(children[0], position=children[0].position)])

    def memory(self, children: RuleChildren) -> nodes.Memory:
        keyword, name, size, declared_type, value = children
        return nodes.Memory(
            name.value, declared_type, value, size=size, **get_name_positions(keyword, name)
        )

    def assignment(self, children: RuleChildren) -> nodes.Assignment:
        name, value = children
        return nodes.Assignment(
            _normalize_target(name.value, name), value, **get_name_positions(name, name)
        )

    # spec.lark

    def spec(self, children: RuleChildren) -> nodes.Spec:
        return nodes.Spec(tuple(children), position=Position(CURRENT_SOURCE.get(), 0))

    def use(self, children: RuleChildren) -> nodes.Use:
        keyword, target = children
        if isinstance(target, Token):
            return nodes.Use(
                target[1:-1],
                False,
                position=get_token_position(keyword),
                target_position=get_token_position(target),
            )
        return nodes.Use(
            target.name, True, position=get_token_position(keyword), target_position=target.position
        )

    def bundled(self, children: RuleChildren) -> nodes.Name:
        return nodes.Name(".".join(children), position=get_token_position(children[0]))

    def variable(self, children: RuleChildren) -> nodes.Variable:
        keyword, name, size, declared_type, value = children
        if isinstance(value, nodes.Normal) and keyword.lower() != "input":
            hint = f"write `{keyword} {name} in [low, high]`"
            raise InputError("only an input may have a distribution", value.position, hint)
        return nodes.Variable(
            name.value,
            keyword.lower(),
            declared_type,
            value,
            size=size,
            **get_name_positions(keyword, name),
        )

    def simulator(self, children: RuleChildren) -> nodes.Simulator:
        return nodes.Simulator(children[1][1:-1], position=get_token_position(children[0]))

    def text(self, children: RuleChildren) -> nodes.TextParam:
        keyword, name, _, value = children
        return nodes.TextParam(name.value, value[1:-1], **get_name_positions(keyword, name))

    def sensor(self, children: RuleChildren) -> nodes.Sensor:
        keyword, name, size, value = children
        return nodes.Sensor(name.value, value, size=size, **get_name_positions(keyword, name))

    def action(self, children: RuleChildren) -> nodes.Action:
        keyword, name, size, declared_type, bounds, default = children
        return nodes.Action(
            name.value,
            declared_type,
            bounds,
            default,
            size=size,
            **get_name_positions(keyword, name),
        )

    def distribution(self, children: RuleChildren) -> nodes.Normal:
        _, keyword, _, mean, _, standard_deviation, _ = children
        return nodes.Normal(mean, standard_deviation, position=get_token_position(keyword))

    def whole_range(self, children: RuleChildren) -> nodes.IntegerRange:
        return nodes.IntegerRange(children[0], children[1], position=children[0].position)

    def step(self, children: RuleChildren) -> nodes.Dynamics:
        return nodes.Dynamics(None, children[1], position=get_token_position(children[0]))

    def flow(self, children: RuleChildren) -> nodes.Dynamics:
        return nodes.Dynamics(children[1], children[2], position=get_token_position(children[0]))

    def _build_block(self, children: RuleChildren) -> nodes.Block:
        statements = tuple(child for child in children if not isinstance(child, Token))
        return nodes.Block(
            statements,
            position=get_token_position(children[0]),
            end=get_token_position(children[-1]),
        )

    step_block = flow_block = _build_block

    def derivative(self, children: RuleChildren) -> nodes.Derivative:
        keyword, _, name, *subscript, _, value = children
        target = _normalize_target(name + "".join(filter(None, subscript)), name)
        return nodes.Derivative(target, value, **get_name_positions(keyword, name))

    def clause(self, children: RuleChildren) -> nodes.Clause:
        return nodes.Clause(
            children[0].lower(), children[1], position=get_token_position(children[0])
        )

    def start_condition(self, children: RuleChildren) -> nodes.Clause:
        position = get_token_position(children[0])
        return nodes.Clause("assume initially", children[2], position=position)

    def done(self, children: RuleChildren) -> nodes.Clause:
        return nodes.Clause("done when", children[2], position=get_token_position(children[0]))

    def policy_file(self, children: RuleChildren) -> nodes.PolicyFile:
        keyword, path = children
        return nodes.PolicyFile(
            path[1:-1], position=get_token_position(keyword), path_position=get_token_position(path)
        )

    def policy_block(self, children: RuleChildren) -> nodes.PolicyBlock:
        return nodes.PolicyBlock(
            self._build_policy_block(children[1:]), position=get_token_position(children[0])
        )

    def _build_policy_block(self, children: RuleChildren) -> nodes.Block:
        opening, policy, closing = children
        return self._build_block([opening, *getattr(policy, "statements", [policy]), closing])

    def property(self, children: RuleChildren) -> nodes.Property | nodes.ProbabilityBound:
        keyword, name, _, claim = children
        positions, is_lemma = get_name_positions(keyword, name), keyword.type == "LEMMA"
        if bound := claims.match_probability_bound(claim):
            if is_lemma:
                message = "a lemma holds in every run, so it cannot be a `probability`"
                raise InputError(message, bound.position, "declare this as a `property`")
            return claims.build_probability_bound(name.value, bound, positions)
        operands = claims.split_claim(claim, "property")
        return nodes.Property(name.value, *operands, is_lemma=is_lemma, **positions)

    def until_claim(self, children: RuleChildren) -> RuleChildren:
        return claims.split_claim(children[0], "property")

    def probability_bound(self, children: RuleChildren) -> claims.ParsedBound:
        keyword, event, relation, threshold = children
        comparison = _normalize_operator(relation)
        return claims.ParsedBound(event, comparison, threshold, get_token_position(keyword))

    def almost_surely(self, children: RuleChildren) -> RuleChildren:
        match children[0]:
            case nodes.Temporal(TemporalOperator.EVENTUALLY, goal=goal, bound=None):
                return [TemporalOperator.ALMOST_SURELY, None, goal]
        message = "`almost surely` applies only to `eventually P`, with no bound"
        raise InputError(message, get_token_position(children[1]))

    def at_step(self, children: RuleChildren) -> RuleChildren:
        return [TemporalOperator.AT_STEP, None, *children]

    def reachable(self, children: RuleChildren) -> RuleChildren:
        return [TemporalOperator.REACHABLE, None, *children]

    def terminates(self, children: RuleChildren) -> RuleChildren:
        return [TemporalOperator.TERMINATES]

    def query(self, children: RuleChildren) -> nodes.Query:
        keyword, name, question = children
        positions = get_name_positions(keyword, name)
        if question[0] is QueryKind.PROBABILITY:
            event = claims.build_event(name.value, question[1], positions)
            return nodes.Query(name.value, QueryKind.PROBABILITY, event=event, **positions)
        return nodes.Query(name.value, *question, **positions)

    def maximum(self, children: RuleChildren) -> RuleChildren:
        return [QueryKind.MAXIMUM, *children]

    def minimum(self, children: RuleChildren) -> RuleChildren:
        return [QueryKind.MINIMUM, *children]

    def maximum_steps(self, children: RuleChildren) -> RuleChildren:
        return [QueryKind.MAXIMUM_STEPS, *children]

    def largest(self, children: RuleChildren) -> RuleChildren:
        param, bounds, prop = children
        return [QueryKind.LARGEST, self.name([param]), None, bounds, self.name([prop])]

    def probability(self, children: RuleChildren) -> RuleChildren:
        return [QueryKind.PROBABILITY, *children]

    def expected_return(self, children: RuleChildren) -> RuleChildren:
        return [QueryKind.EXPECTED_RETURN]

    closed_range = whole_range
