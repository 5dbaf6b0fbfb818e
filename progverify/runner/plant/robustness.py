"""The robustness (signed margin) of a condition, which the falsifier minimizes."""

from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.terms import COMPARISONS, Term, collect_subterms, evaluate_memoized

# The margin of a condition that no small perturbation can flip.
DISCRETE_MARGIN = 1e6


def build_robustness_term(system: TransitionSystem, condition: Term) -> Term:
    """A term that is positive where the condition holds and negative where it does not."""
    terms = system.terms
    margins: dict[Term, Term] = {}

    def get_operands(term: Term) -> tuple[Term, ...]:
        if term.operator in ("ite", "after"):
            return term.arguments[1:]
        return term.arguments if term.operator in ("not", "and", "or") else ()

    def build_margin(term: Term) -> Term:
        operand_margins = [margins[operand] for operand in get_operands(term)]
        if term.operator in ("not", "and", "or"):
            return terms.apply_operator(
                {"not": "neg", "and": "min", "or": "max"}[term.operator], *operand_margins
            )
        if operand_margins:
            return terms.make_ite(term.arguments[0], operand_margins[0], operand_margins[-1])
        if term.operator not in COMPARISONS or _is_clock_comparison(system, term):
            return terms.make_ite(
                term, terms.make_constant(DISCRETE_MARGIN), terms.make_constant(-DISCRETE_MARGIN)
            )
        difference = terms.apply_operator("sub", term.arguments[1], term.arguments[0])
        if term.operator == "eq":
            difference = terms.apply_operator("neg", terms.apply_operator("abs", difference))
        if difference.sort == "int":
            difference = terms.apply_operator(
                "add", difference, terms.make_constant(-0.5 if term.operator == "lt" else 0.5)
            )
        return difference

    return evaluate_memoized(condition, margins, get_operands, build_margin)


def _is_clock_comparison(system: TransitionSystem, comparison: Term) -> bool:
    """Whether a comparison is of the step number with something fixed, as in `t >= 100`."""
    leaves = [term for term in collect_subterms([comparison]) if term.operator in ("var", "prev")]
    return system.clock in leaves and all(
        term is system.clock or term in system.params for term in leaves
    )
