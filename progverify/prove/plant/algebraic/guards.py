"""The polynomials that a system compares with 0, and the Darboux cofactors of polynomials."""

from collections.abc import Sequence

from flint import fmpq, fmpq_mpoly, fmpq_mpoly_ctx

from progverify.check.evidence import Monomial, Polynomial
from progverify.check.plant.algebraic.flows import list_flow_equations
from progverify.check.plant.algebraic.polynomials import MAX_DEGREE, list_coordinates
from progverify.domains.exact import to_exact
from progverify.model.plant.obligations import PlantObligation
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.model.terms import COMPARISONS, Term
from progverify.prove.plant.algebraic.sampling import list_step_terms

# A comparison with a larger constant is a test for overflow.
_MAX_CONSTANT = 2**80
_MAX_MONOMIAL_COUNT = 40


def _to_polynomial(value: fmpq_mpoly) -> Polynomial:
    return tuple(
        Monomial(
            coefficient,
            tuple(index for index, exponent in enumerate(exponents) for _ in range(exponent)),
        )
        for exponents, coefficient in value.terms()
    )


class SymbolicSystem:
    """The terms that are polynomials in the coordinates, their sines and their cosines.

    Rounding and clipping are ignored, and an input is taken to be the middle of its range.
    """

    def __init__(self, obligation: PlantObligation) -> None:
        coordinates = list_coordinates(obligation)
        self._size = len(coordinates)
        self._context = fmpq_mpoly_ctx.get(("x", 3 * self._size), "degrevlex")
        self._variables = self._context.gens()
        self._values: dict[Term, fmpq_mpoly] = dict(zip(coordinates, self._variables, strict=False))
        equations = list_flow_equations(obligation)
        for state, (during, _) in equations.items():
            self._values[during] = self._values[state]
        for term, choice in obligation.system.inputs.items():
            middle = sum(map(to_exact, compute_sampling_bounds(choice))) / 2
            self._values[term] = self._context.constant(middle)
        for term in list_step_terms(obligation):
            if term not in self._values and (value := self._expand_term(term)) is not None:
                is_small = value.total_degree() <= MAX_DEGREE // 2
                if is_small and len(value) <= _MAX_MONOMIAL_COUNT:
                    self._values[term] = value
        self._rate_terms = {
            coordinates.index(state): rate for state, (_, rate) in equations.items()
        }

    def _expand_term(self, term: Term) -> fmpq_mpoly | None:
        if term.operator == "after":
            return self._values.get(term.arguments[1])
        if term.sort == "bool" or any(part not in self._values for part in term.arguments):
            return None
        match term.operator, [self._values[argument] for argument in term.arguments]:
            case "const", _:
                return self._context.constant(to_exact(term.value))
            case "read" | "float32", [a]:
                return a
            case "min" | "max", [a, b] if a.is_constant() != b.is_constant():
                return b if a.is_constant() else a
            case "neg", [a]:
                return -a
            case "square", [a]:
                return a * a
            case "add", [a, b]:
                return a + b
            case "sub", [a, b]:
                return a - b
            case "mul", [a, b]:
                return a * b
            case "div", [a, b] if b.is_constant() and not b.is_zero():
                return a / b
            case "dot", elements:
                pairs = zip(term.value, elements, strict=True)
                return sum(to_exact(weight) * element for weight, element in pairs)
            case "sin" | "cos", [a] if a in self._variables[: self._size]:
                function = 1 if term.operator == "sin" else 2
                return self._variables[function * self._size + self._variables.index(a)]
        return None

    def list_guards(self, terms: list[Term]) -> list[Polynomial]:
        """Return `a - b` for each comparison, `min` and `max` of polynomials in `terms`."""
        guards: dict[Polynomial, None] = {}
        for term in terms:
            operands = [self._values.get(argument) for argument in term.arguments]
            if term.operator in ("abs", "sign"):
                operands.append(0)
            elif term.operator not in (*COMPARISONS, "min", "max"):
                continue
            a, b = operands
            if a is not None and b is not None and not (a - b).is_constant():
                guard = _to_polynomial(a - b)
                if all(abs(monomial.coefficient) <= _MAX_CONSTANT for monomial in guard):
                    guards[guard] = None
        return list(guards)

    def compute_cofactor(self, polynomial: Polynomial) -> Polynomial:
        """Return the Lie derivative of `polynomial` divided by it, unless that is constant."""
        value = self._context.constant(0)
        for monomial in polynomial:
            product = self._context.constant(monomial.coefficient)
            for factor in monomial.factors:
                product *= self._variables[factor]
            value += product
        derivative = self._context.constant(0)
        for index, rate in self._rate_terms.items():
            if not (gradient := value.derivative(index)).is_zero():
                if rate not in self._values:
                    return ()
                derivative += gradient * self._values[rate]
        quotient, remainder = divmod(derivative, value)
        is_useful = not quotient.is_constant() and len(remainder) < len(derivative)
        return _to_polynomial(quotient) if is_useful else ()


def split_constant(polynomial: Polynomial) -> tuple[Polynomial, fmpq]:
    """Return the monomials that are not constant, in a canonical order, and the constant."""
    variable_part = [monomial for monomial in polynomial if monomial.factors]
    constant = sum((part.coefficient for part in polynomial if not part.factors), fmpq(0))
    return tuple(sorted(variable_part, key=lambda monomial: monomial.factors)), constant


def scale_polynomial(polynomial: Polynomial, factor: fmpq | int) -> Polynomial:
    return tuple(Monomial(factor * part.coefficient, part.factors) for part in polynomial)


def add_constant(polynomial: Polynomial, constant: fmpq | int) -> Polynomial:
    variable_part, old_constant = split_constant(polynomial)
    total = old_constant + constant
    return (*variable_part, Monomial(total, ())) if total else variable_part


def make_linear(coefficients: dict[int, fmpq | int]) -> Polynomial:
    return tuple(Monomial(fmpq(value), (index,)) for index, value in coefficients.items() if value)


def combine_polynomials(
    polynomials: Sequence[Polynomial], weights: Sequence[fmpq | int]
) -> Polynomial:
    coefficients: dict[tuple[int, ...], fmpq] = {}
    for polynomial, weight in zip(polynomials, weights, strict=True):
        for part in scale_polynomial(polynomial, weight):
            coefficients[part.factors] = coefficients.get(part.factors, 0) + part.coefficient
    return tuple(Monomial(value, factors) for factors, value in coefficients.items() if value)


def is_linear(polynomial: Polynomial) -> bool:
    return all(len(part.factors) <= 1 for part in polynomial)
