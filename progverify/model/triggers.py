"""Splits an invariant into clauses `trigger implies conclusion`, for vacuity checking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from progverify.syntax import nodes, typed
from progverify.syntax.typed import CLOCK, Expr, SymbolKind
from progverify.syntax.typed_logic import TRUE, conjoin, disjoin, negate
from progverify.typecheck.expression_limits import iter_reads, list_operands

Premises = tuple[Expr, ...]


@dataclass(frozen=True)
class Clause:
    """Part of an invariant. It applies only at the steps where all its `premises` hold."""

    premises: Premises
    # The whole implication, with its operands in the order in which the invariant evaluates them.
    condition: Expr

    @property
    def trigger(self) -> Expr:
        return conjoin(self.premises)


def find_conditional_clauses(invariant: Expr) -> list[Clause]:
    """The clauses that have a premise. Those with the same premises are merged."""
    conditions: dict[Premises, list[Expr]] = {}
    for clause in _iter_clauses(invariant, ()):
        if clause.premises:
            conditions.setdefault(clause.premises, []).append(clause.condition)
    return [Clause(premises, conjoin(parts)) for premises, parts in conditions.items()]


def restrict_to_clock(trigger: Expr) -> Expr:
    """Return the conjuncts of `trigger` that read the step number, or `TRUE` if there is none."""
    if not _reads_clock(trigger):
        return TRUE
    match _split_connective(trigger), trigger:
        case ("and", operands), _:
            return conjoin(map(restrict_to_clock, operands))
        case _, (
            typed.Prev(operand=body) | typed.Quantified(quantifier="any", body=body)
        ) as enclosing:
            return _enclose_condition(enclosing, restrict_to_clock(body), "any")
    return trigger


def _reads_clock(condition: Expr) -> bool:
    return any(read.symbol is CLOCK for read in iter_reads(condition))


def _reads_only_clock(condition: Expr) -> bool:
    symbols = {read.symbol for read in iter_reads(condition)}
    return {symbol for symbol in symbols if symbol.kind is not SymbolKind.PARAM} == {CLOCK}


def _strip_negations(condition: Expr) -> tuple[Expr, bool]:
    """Strip every `not`, `== false` and `def` call; return the operand and its polarity."""
    is_positive = True
    while True:
        match condition:
            case typed.Apply(function="not"):
                condition = condition.arguments[0]
                is_positive = not is_positive
            case typed.InlinedCall():
                condition = condition.body
            case typed.Chain(
                operators=("==" | "!=" as operator,),
                operands=(operand, typed.Literal(value=bool(value)))
                | (typed.Literal(value=bool(value)), operand),
            ):
                condition = operand
                if (operator, value) in (("==", False), ("!=", True)):
                    is_positive = not is_positive
            case _:
                return condition, is_positive


def _split_connective(condition: Expr) -> tuple[str, Sequence[Expr]] | None:
    """`and`, `or` or `implies`, with operands as in a conjunction or a disjunction."""
    inner, is_positive = _strip_negations(condition)
    if not isinstance(inner, typed.Chain) or inner.operators[0] not in ("and", "or", "implies"):
        return None
    operator, operands = inner.operators[0], inner.operands
    if operator == "implies":
        operands = (*map(negate, operands[:-1]), operands[-1])
    if is_positive:
        return operator, operands
    dual = "or" if operator == "and" else "and"
    return dual, [negate(operand) for operand in operands]


def _delay_condition(condition: Expr, steps: int) -> Expr:
    """Return `prev(condition, steps)`."""
    if not steps:
        return condition
    arguments = (condition.syntax, *([nodes.Integer(steps)] if steps > 1 else []))
    syntax = nodes.Call("prev", arguments, position=condition.syntax.position)
    return typed.Prev(nodes.BOOL, syntax, condition, steps)


def _enclose_condition(
    enclosing: typed.Prev | typed.Quantified, condition: Expr, quantifier: str
) -> Expr:
    """Return `condition` under the delay of `enclosing`, or under `quantifier` over its indices."""
    if isinstance(enclosing, typed.Prev):
        return _delay_condition(condition, enclosing.steps)
    if not any(read.symbol in enclosing.indices for read in iter_reads(condition)):
        return condition
    names = tuple(index.name for index in enclosing.indices)
    syntax = nodes.Quantified(
        quantifier, names, condition.syntax, position=enclosing.syntax.position
    )
    return replace(enclosing, type=nodes.BOOL, syntax=syntax, quantifier=quantifier, body=condition)


def _iter_branches(conditional: typed.If) -> Iterator[tuple[Premises, Expr]]:
    negated_guards: Premises = ()
    for guard, value in conditional.arms:
        yield (*negated_guards, guard), value
        negated_guards += (negate(guard),)
    yield negated_guards, conditional.otherwise


def _iter_clauses(condition: Expr, premises: Premises) -> Iterator[Clause]:
    inner, is_positive = _strip_negations(condition)
    implication = disjoin([*map(negate, premises), condition])
    universal = "all" if is_positive else "any"
    match _split_connective(condition):
        case "and", operands:
            for operand in operands:
                yield from _iter_clauses(operand, premises)
        case operator, operands:
            # The conclusion is the last disjunct, except that in `p or t < 100` it is `p`.
            candidates = [len(operands) - 1]
            if operator == "or":
                untimed = [
                    disjunct_index
                    for disjunct_index, disjunct in enumerate(operands)
                    if not _reads_only_clock(disjunct)
                ]
                candidates = untimed or candidates
            index = candidates[-1]
            others = [
                disjunct
                for disjunct_index, disjunct in enumerate(operands)
                if disjunct_index != index
            ]
            yield from _iter_clauses(operands[index], (*premises, *map(negate, others)))
            if len(candidates) > 1:
                # `a or b` can be read as `not b implies a` as well as `not a implies b`.
                yield Clause((*premises, negate(operands[index])), implication)
        case None if isinstance(inner, typed.If):
            for path, value in _iter_branches(inner):
                branch = value if is_positive else negate(value)
                yield from _iter_clauses(branch, premises + path)
        case None if isinstance(inner, typed.Prev) or (
            isinstance(inner, typed.Quantified) and inner.quantifier == universal
        ):
            body = inner.operand if isinstance(inner, typed.Prev) else inner.body
            for clause in _iter_clauses(body if is_positive else negate(body), ()):
                triggers = (
                    [_enclose_condition(inner, clause.trigger, "any")] if clause.premises else []
                )
                conclusion = _enclose_condition(inner, clause.condition, "all")
                yield Clause((*premises, *triggers), disjoin([*map(negate, premises), conclusion]))
        case None if any(iter_reads(condition)):
            yield Clause(premises, implication)
            for guard in _iter_clock_guards(inner):
                yield Clause((*premises, guard), implication)
        case None if premises and not (
            isinstance(inner, typed.Literal) and inner.value == is_positive
        ):
            # `a implies b implies false` is `a implies not b`.
            yield from _iter_clauses(negate(premises[-1]), premises[:-1])


def _iter_clock_guards(expr: Expr) -> Iterator[Expr]:
    """The conditions on the step number under which some subexpression of `expr` matters.

    Examples are the guards in `x <= (if t < 9 then 1 else 0.1)` and `count(r, c: t > 9 and p)`.
    """
    if not _reads_clock(expr):
        return
    match expr:
        case typed.If():
            for path, value in _iter_branches(expr):
                if any(map(_reads_clock, path)):
                    yield conjoin(path)
                for guard in _iter_clock_guards(value):
                    yield conjoin([*path, guard])
            for path, _ in list(_iter_branches(expr))[:-1]:
                for guard in _iter_clock_guards(path[-1]):
                    yield conjoin([*path[:-1], guard])
        case typed.Chain(operators=("and" | "or" | "implies" as operator, *_)):
            # An operand is evaluated only if those before it did not decide the value.
            path = ()
            for operand in expr.operands:
                for guard in _iter_clock_guards(operand):
                    yield conjoin([*path, guard])
                path += (negate(operand) if operator == "or" else operand,)
                is_conclusion = operator == "implies" and len(path) == len(expr.operands)
                if _reads_clock(operand) and not is_conclusion:
                    yield conjoin(path)
        case typed.Quantified():
            for guard in _iter_clock_guards(expr.body):
                yield _enclose_condition(expr, guard, "any")
        case _:
            for operand, steps in list_operands(expr):
                for guard in _iter_clock_guards(operand):
                    yield _delay_condition(guard, steps)
