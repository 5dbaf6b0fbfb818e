"""The initial states of a finite plant."""

from functools import reduce

from progverify.codegen.prism import UntranslatableError
from progverify.domains import exact
from progverify.model.plant.finite.draws import Draw, iter_draws
from progverify.model.plant.finite.rewriting import substitute_terms
from progverify.model.plant.finite.system import FiniteSystem


def list_initial_states(system: FiniteSystem) -> list[Draw]:
    """Return the values of the variables in each start, with its conditional probability."""
    terms, starts = system.terms, []
    for probability, choice_values in iter_draws(terms, system.start_choices):
        substitute = substitute_terms(terms, choice_values)
        if (is_allowed := substitute(system.start_condition)) is terms.false:
            continue
        values = {term: substitute(item.initial_value) for term, item in system.variables.items()}
        is_constant = all(value.operator == "const" for value in values.values())
        if is_allowed is not terms.true or not is_constant:
            raise UntranslatableError("a start has a fault, or a value that is not rational")
        starts.append(Draw(probability, values))
    if not starts:
        raise UntranslatableError("no start meets the assumptions")
    total = reduce(exact.add, (start.probability for start in starts))
    divide = exact.EXACT.operators["div"]
    return [start._replace(probability=divide(start.probability, total)) for start in starts]
