"""Finds the premises of a settling, response or nested property, for vacuity checking."""

from collections.abc import Callable, Iterator

from progverify.model.triggers import find_conditional_clauses, restrict_to_clock
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import Expr, Formula, Junction, Negation, Property, Temporal
from progverify.syntax.typed_formulas import list_subformulas
from progverify.syntax.typed_logic import TRUE, conjoin, disjoin, negate

ConditionRewrite = Callable[[Expr], Expr]


def iter_temporal_triggers(
    prop: Property, expand: ConditionRewrite = lambda condition: condition
) -> Iterator[Expr]:
    """Yield each condition without which some part of `prop` never applies.

    `expand` is applied to each condition of `prop` before it is analyzed.
    """
    if prop.formula:
        yield from _iter_formula_triggers(prop.formula, True, False, expand)
    elif prop.trigger:
        yield expand(prop.trigger)
    if prop.goal:
        yield from _iter_condition_triggers(expand(prop.goal), is_goal=True)


def _iter_condition_triggers(condition: Expr, is_goal: bool) -> Iterator[Expr]:
    """A run cannot avoid a goal by ending, except by a premise that reads the step number."""
    for clause in find_conditional_clauses(condition):
        trigger = restrict_to_clock(clause.trigger) if is_goal else clause.trigger
        if trigger is not TRUE:
            yield trigger


def _strip_negations(formula: Formula, is_positive: bool) -> tuple[Formula, bool]:
    while isinstance(formula, Negation):
        formula, is_positive = formula.operand, not is_positive
    return formula, is_positive


def _list_necessary_conditions(
    formula: Formula, is_positive: bool, expand: ConditionRewrite
) -> list[Expr]:
    """Return conditions that each hold at some step if `formula` has the value `is_positive`."""
    formula, is_positive = _strip_negations(formula, is_positive)
    if isinstance(formula, Expr):
        return [expand(formula) if is_positive else negate(expand(formula))]
    operands = list_subformulas(formula)
    if isinstance(formula, Temporal):
        # For each operator and either value, the last operand has that value at some step.
        return _list_necessary_conditions(operands[-1], is_positive, expand)
    assert isinstance(formula, Junction)
    groups = [_list_necessary_conditions(operand, is_positive, expand) for operand in operands]
    if (formula.operator == "and") == is_positive:
        return [condition for group in groups for condition in group]
    # Any choice of one condition for each disjunct is necessary. These choices use every condition.
    return [
        disjoin(group[index % len(group)] for group in groups)
        for index in range(max(map(len, groups)))
    ]


def _iter_formula_triggers(
    formula: Formula, is_positive: bool, is_goal: bool, expand: ConditionRewrite
) -> Iterator[Expr]:
    """`is_goal` means that the innermost operator around `formula` only needs it at some step."""
    formula, is_positive = _strip_negations(formula, is_positive)
    if isinstance(formula, Expr):
        condition = expand(formula)
        yield from _iter_condition_triggers(
            condition if is_positive else negate(condition), is_goal
        )
    elif isinstance(formula, Junction):
        is_disjunction = (formula.operator == "or") == is_positive
        premises = []
        *antecedents, conclusion = formula.operands
        is_implication = is_positive and all(isinstance(part, Negation) for part in antecedents)
        for part in formula.operands:
            operand, is_operand_positive = _strip_negations(part, is_positive)
            if is_disjunction and isinstance(operand, Expr):
                premises.append(negate(expand(operand)) if is_operand_positive else expand(operand))
            else:
                if is_disjunction and not (is_implication and part is conclusion):
                    yield from _list_necessary_conditions(operand, not is_operand_positive, expand)
                yield from _iter_formula_triggers(operand, is_operand_positive, is_goal, expand)
        if premises:
            yield conjoin(premises)
    else:
        assert isinstance(formula, Temporal)
        if formula.hold:
            is_goal = not is_positive and formula.operator is TemporalOperator.ALWAYS
            yield from _iter_formula_triggers(formula.hold, is_positive, is_goal, expand)
        if formula.goal:
            yield from _iter_formula_triggers(formula.goal, is_positive, is_positive, expand)
