"""Asks Z3's Spacer (IC3 for Horn clauses) for an invariant of a piecewise linear system.

Spacer has returned wrong invariants, so its clauses are only candidates for Houdini's algorithm.
"""

from collections.abc import Iterator
from contextlib import suppress

import z3
from flint import fmpq

from progverify.check.evidence import Inequality, Polynomial
from progverify.check.plant.algebraic.invariants import encode_entry_state
from progverify.check.plant.algebraic.polynomials import EncodedState
from progverify.check.plant.algebraic.step_queries import StepQueries
from progverify.domains.smtlib import TRUE, format_and
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.plant.algebraic.guards import (
    add_constant,
    make_linear,
    scale_polynomial,
    split_constant,
)
from progverify.prove.plant.algebraic.templates import Offset, Template

# In Z3's deterministic units, which is about a second; and in seconds of wall time.
_RESOURCE_LIMIT, _TIMEOUT = 2_000_000, 30


class _UnsupportedFormulaError(Exception):
    """A clause is not a disjunction of linear inequalities."""


def _build_rule(
    invariant: z3.FuncDeclRef,
    formula: str,
    source: EncodedState | None,
    target: EncodedState | None,
) -> z3.BoolRef:
    """The Horn clause `invariant(source) and formula implies invariant(target)`."""
    states = [state for state in (source, target) if state]
    solver, context = states[0].encoding.solver, invariant.ctx
    sorts = [invariant.domain(index) for index in range(invariant.arity())]
    equalities, applications = [], []
    for state in states:
        arguments = []
        for index, sort in enumerate(sorts):
            variable = solver.declare_number(sort.is_int())
            arguments.append(z3.Const(solver.variables[-1][0], sort))
            equalities.append(
                solver.format_relation("=", variable, state.encode_monomial((index,)))
            )
        applications.append(invariant(*arguments))
    commands = [command for command in solver.commands if not command.startswith("(set-option")]
    script = "\n".join([*commands, f"(assert {format_and([formula, *equalities])})"])
    body = [*z3.parse_smt2_string(script, ctx=context), *applications[: source is not None]]
    constructors = {"Int": z3.Int, "Real": z3.Real, "Bool": z3.Bool}
    variables = [constructors[sort](name, context) for name, sort in solver.variables]
    head = applications[-1] if target else z3.BoolVal(False, context)
    return z3.ForAll(variables, z3.Implies(z3.And(body), head))


def _to_polynomial(expression: z3.ArithRef, variables: list[z3.ArithRef]) -> Polynomial:
    """Read the coefficients of a linear `expression` from its values at 0 and the unit vectors."""

    def evaluate_at_unit(unit: int) -> fmpq:
        pairs = [
            (item, item.sort().cast(int(index == unit))) for index, item in enumerate(variables)
        ]
        value = z3.simplify(z3.substitute(expression, *pairs))
        if not (z3.is_int_value(value) or z3.is_rational_value(value)):
            raise _UnsupportedFormulaError
        return fmpq(value.as_string())

    constant = evaluate_at_unit(-1)
    slopes = {index: evaluate_at_unit(index) - constant for index in range(len(variables))}
    return add_constant(make_linear(slopes), constant)


def _iter_operands(
    formula: z3.BoolRef, polarity: bool, is_conjunction: bool
) -> Iterator[tuple[z3.BoolRef, bool]]:
    """Yield the conjuncts or the disjuncts of `formula` with `polarity`, each with its own."""
    if z3.is_not(formula):
        yield from _iter_operands(formula.arg(0), not polarity, is_conjunction)
    elif (z3.is_and if polarity == is_conjunction else z3.is_or)(formula):
        for operand in formula.children():
            yield from _iter_operands(operand, polarity, is_conjunction)
    else:
        yield formula, polarity


def _iter_literals(
    clause: z3.BoolRef, polarity: bool, variables: list[z3.ArithRef]
) -> Iterator[Inequality]:
    for atom, is_positive in _iter_operands(clause, polarity, is_conjunction=False):
        is_disequality = z3.is_eq(atom) and not is_positive and z3.is_arith(atom.arg(0))
        if not (z3.is_le(atom) or z3.is_ge(atom) or is_disequality):
            raise _UnsupportedFormulaError
        difference = _to_polynomial(atom.arg(0) - atom.arg(1), variables)
        for sign in (1, -1) if is_disequality else (1 if z3.is_ge(atom) == is_positive else -1,):
            yield Inequality(scale_polynomial(difference, sign), is_strict=not is_positive)


def find_spacer_templates(obligation: PlantObligation) -> list[Template]:
    """Return a template for each clause of an invariant, or none if Spacer finds none."""
    queries, entry = StepQueries(obligation, {}, None), encode_entry_state(obligation, None)
    transition, violation = queries.format_transition([]), queries.format_violation([])
    count = len(obligation.state_terms if obligation.bound is None else entry.terms)
    context = z3.Context()
    variables = [
        (z3.Real if term.sort == "real" else z3.Int)(f"x{index}", context)
        for index, term in enumerate(entry.terms[:count])
    ]
    invariant = z3.Function("invariant", *(item.sort() for item in variables), z3.BoolSort(context))
    solver = z3.SolverFor("HORN", ctx=context)
    solver.set(timeout=1000 * _TIMEOUT, rlimit=_RESOURCE_LIMIT)
    # Global guidance generalizes a family of lemmas to one inequality.
    solver.set("fp.spacer.global", True)
    solver.add(
        _build_rule(invariant, TRUE, None, entry),
        _build_rule(invariant, violation, queries.current, None),
        _build_rule(invariant, transition, queries.current, queries.successor),
    )
    try:
        # In this logic, sat means safe.
        if queries.rates or queries.solver.products or solver.check() != z3.sat:
            return []
    except z3.Z3Exception:  # Spacer supports only some mixtures of integers and reals.
        return []
    formula = solver.model().eval(invariant(*variables))
    templates = []
    for clause, polarity in _iter_operands(formula, True, is_conjunction=True):
        with suppress(_UnsupportedFormulaError):
            *exemptions, last = _iter_literals(clause, polarity, variables)
            variable_part, constant = split_constant(last.polynomial)
            offset = Offset(constant, is_inclusive=not last.is_strict)
            templates.append(
                Template(scale_polynomial(variable_part, -1), (offset,), tuple(exemptions))
            )
    return templates
