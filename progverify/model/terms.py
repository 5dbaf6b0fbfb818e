"""Terms: the hash-consed, typed DAG of operations that every engine interprets.

A term's operator is a key of `OPERATORS`, or one of these:

    const  var          leaves
    prev                a leaf: `value` is (signal, steps), for the signal's value `steps` ago
    read                a number from the plant, rounded to float64 for the policy
    lt  le  eq  iff     comparisons; `iff` compares booleans
    not  and  or  ite   `and`, `or` and `ite` short-circuit
    after               evaluates its first argument for its faults, and returns its second
    dot                 one row of a matrix product: `value` has a float64 weight for each argument.
                        If `is_rounded`, each product and each sum is rounded, from left to right
    flow                a result of a flow from its arguments: `value` is (kind, state index)
"""

from collections.abc import Callable, Generator, Hashable, Iterable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from flint import fmpq

from progverify.domains.exact import EXACT, ExactNumber, PrecisionError, approximate_float, to_exact
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import OPERATORS, ArithmeticFaultError, NumberDomain, Rounding
from progverify.syntax.nodes import Type

# "int" means that the value is always an integer. Enum values have sort "int".
Sort = Literal["real", "int", "bool"]
COMPARISONS = ("lt", "le", "eq")
_MAX_ITE_TREE_SIZE = 256


class Term:
    """Created only by `TermFactory`, which interns it. Its arguments have smaller indices."""

    __slots__ = ("arguments", "index", "is_rounded", "operator", "sort", "use_count", "value")

    def __init__(
        self,
        index: int,
        operator: str,
        arguments: tuple[Term, ...],
        sort: Sort,
        value: Any,
        is_rounded: bool,
    ) -> None:
        self.index = index
        self.operator = operator
        self.arguments = arguments
        self.sort = sort
        # The payload of a leaf or an uninterpreted operation. Its type depends on `operator`.
        self.value = value
        # Whether this is the policy's float64 operation, rather than the exact one.
        self.is_rounded = is_rounded
        self.use_count = 0

    def __repr__(self) -> str:
        detail = [f"#{argument.index}" for argument in self.arguments] or [repr(self.value)]
        return f"{self.operator}({', '.join(detail)})"


class TermFactory:
    """An append-only DAG of terms. Constant folding never hides a fault."""

    def __init__(self, plant_domain: NumberDomain) -> None:
        self.plant_domain = plant_domain
        self.all_terms: list[Term] = []
        # `use_count` affects only the precision of analyses. Fault conditions are not counted.
        self.counts_uses = True
        self._interned_terms: dict[Hashable, Term] = {}
        self.true = self._intern_term("const", (), "bool", True)
        self.false = self._intern_term("const", (), "bool", False)

    def _intern_term(
        self,
        operator: str,
        arguments: tuple[Term, ...],
        sort: Sort,
        value: Hashable = None,
        is_rounded: bool = False,
    ) -> Term:
        key = (operator, arguments, sort, value, is_rounded)
        if (term := self._interned_terms.get(key)) is None:
            term = self._interned_terms[key] = Term(
                len(self.all_terms), operator, arguments, sort, value, is_rounded
            )
            self.all_terms.append(term)
            if self.counts_uses:
                for argument in arguments:
                    argument.use_count += 1
        return term

    def make_constant(self, value: float | ExactNumber) -> Term:
        """A boolean or a number. A number is stored as a rational unless it equals a float64."""
        if isinstance(value, bool):
            return self.true if value else self.false
        if not isinstance(value, float):
            value = to_exact(value)
            nearest = approximate_float(value)
            if abs(nearest) == float("inf") or to_exact(nearest) != value:
                return self._intern_term("const", (), "int" if value.q == 1 else "real", value)
            value = nearest
        return self._intern_term("const", (), "int" if value.is_integer() else "real", value + 0.0)

    def make_variable(self, name: str | int, sort: Sort) -> Term:
        return self._intern_term("var", (), sort, name)

    def rebuild_term(self, term: Term, arguments: tuple[Term, ...]) -> Term:
        """Apply the operation of `term`, which may belong to another factory, to `arguments`."""
        return self._intern_term(term.operator, arguments, term.sort, term.value, term.is_rounded)

    def make_uninterpreted(
        self, operator: str, arguments: tuple[Term, ...], sort: Sort, value: Hashable
    ) -> Term:
        """An operation whose semantics the caller defines."""
        return self._intern_term(operator, arguments, sort, value)

    def make_prev(self, signal: Term, steps: int) -> Term:
        if steps == 0 or signal.operator == "const":
            return signal
        if self.counts_uses:
            signal.use_count += 1
        return self._intern_term("prev", (), signal.sort, (signal, steps))

    def _fold_constants(
        self, operator: str, arguments: tuple[Term, ...], domain: NumberDomain
    ) -> Term | None:
        if any(argument.operator != "const" for argument in arguments):
            return None
        try:
            values = [domain.convert(argument.value) for argument in arguments]
            result = values[0] if operator == "read" else domain.operators[operator](*values)
        except ArithmeticFaultError, PrecisionError:
            return None
        return self.make_constant(result) if isinstance(result, float | bool | fmpq) else None

    def apply_operator(self, operator: str, *arguments: Term, in_policy: bool = False) -> Term:
        """Apply a numeric operator: the float64 one if `in_policy`, otherwise the plant's."""
        if operator == "mul" and arguments[0] is arguments[1]:
            operator, arguments = "square", arguments[:1]
        signature = OPERATORS[operator]
        # The result of a libm function depends on the platform, so proofs do not fold it.
        is_platform_dependent = (
            in_policy and signature.rounding is Rounding.LIBRARY and self.plant_domain is EXACT
        )
        if not is_platform_dependent:
            domain = FLOAT64 if in_policy else self.plant_domain
            if folded := self._fold_constants(operator, arguments, domain):
                return folded
        is_integer = signature.result_type == "int" or (
            signature.result_type == "same"
            and all(argument.sort == "int" for argument in arguments)
        )
        is_rounded = in_policy and signature.rounding is not Rounding.NONE
        return self._intern_term(
            operator, arguments, "int" if is_integer else "real", None, is_rounded
        )

    def make_dot(
        self, weights: Sequence[float], arguments: Sequence[Term], in_policy: bool = False
    ) -> Term:
        """The sum of each weight times its argument. The rows of a product share `arguments`."""
        weights, arguments = tuple(weights), tuple(arguments)
        assert len(weights) == len(arguments) > 0
        if all(argument.operator == "const" for argument in arguments):
            domain = FLOAT64 if in_policy else self.plant_domain
            with suppress(ArithmeticFaultError, PrecisionError):
                vector = [domain.convert(argument.value) for argument in arguments]
                result = domain.convert(domain.multiply_matrix((weights,), vector)[0])
                if isinstance(result, float | fmpq):
                    return self.make_constant(result)
        return self._intern_term("dot", arguments, "real", weights, in_policy)

    def make_read(self, sensor: Term) -> Term:
        if sensor.sort == "bool" or self.plant_domain is FLOAT64:
            return sensor
        return self._fold_constants("read", (sensor,), FLOAT64) or self._intern_term(
            "read", (sensor,), sensor.sort, None, True
        )

    def make_comparison(self, operator: str, a: Term, b: Term) -> Term:
        """`lt`, `le` or `eq`. A comparison is exact, so it is the same in plant and policy."""
        if a.sort == "bool":
            return self._intern_term("iff", (a, b), "bool")
        if operator == "eq" and self.plant_domain is EXACT:
            # Rewrite a test of an enum value as a formula over guards, which provers handle better.
            for tree, constant in ((a, b), (b, a)):
                if (
                    constant.operator == "const"
                    and tree.operator == "ite"
                    and _is_constant_ite_tree(tree)
                ):
                    guard, *branches = tree.arguments
                    return self._make_boolean_ite(
                        guard,
                        *(self.make_comparison("eq", branch, constant) for branch in branches),
                    )
        if (
            self.plant_domain is EXACT
            and operator != "eq"
            and (a.operator == "abs") != (b.operator == "abs")
        ):
            # Provers handle two half-spaces better than the nonsmooth `abs`.
            operand = (a if a.operator == "abs" else b).arguments[0]
            signed_operands = operand, self.apply_operator("neg", operand)
            if a.operator == "abs":
                return self.conjoin(
                    [self._intern_term(operator, (signed, b), "bool") for signed in signed_operands]
                )
            return self.disjoin(
                [self._intern_term(operator, (a, signed), "bool") for signed in signed_operands]
            )
        return self._fold_constants(operator, (a, b), EXACT) or self._intern_term(
            operator, (a, b), "bool"
        )

    def negate(self, a: Term) -> Term:
        if a.operator == "const":
            return self.make_constant(not a.value)
        return a.arguments[0] if a.operator == "not" else self._intern_term("not", (a,), "bool")

    def _make_connective(self, operator: str, parts: Iterable[Term], identity: Term) -> Term:
        operands = []
        for part in parts:
            if part is not identity:
                operands.append(part)
                if part.operator == "const":
                    break
        result = operands.pop() if operands else identity
        for part in reversed(operands):
            result = self._intern_term(operator, (part, result), "bool")
        return result

    def conjoin(self, parts: Iterable[Term]) -> Term:
        return self._make_connective("and", parts, self.true)

    def disjoin(self, parts: Iterable[Term]) -> Term:
        return self._make_connective("or", parts, self.false)

    def make_ite(self, condition: Term, a: Term, b: Term) -> Term:
        if condition.operator == "const":
            return a if condition.value else b
        return self._intern_term("ite", (condition, a, b), a.sort if a.sort == b.sort else "real")

    def _make_boolean_ite(self, condition: Term, a: Term, b: Term) -> Term:
        """`make_ite` for booleans, simplified to a connective if a branch is constant."""
        if a.operator != "const" and b.operator == "const":
            condition, a, b = self.negate(condition), b, a
        if a.operator != "const":
            return self.make_ite(condition, a, b)
        return (
            self.disjoin([condition, b]) if a.value else self.conjoin([self.negate(condition), b])
        )

    def make_sequence(self, effect: Term, result: Term) -> Term:
        if not effect.arguments or effect is result:
            return result
        return self._intern_term("after", (effect, result), result.sort)


def _is_constant_ite_tree(term: Term) -> bool:
    """Whether `term` is a small tree of `ite`s whose leaves are constants."""
    nodes = [term]
    for node in nodes:
        if node.operator == "ite":
            nodes += node.arguments[1:]
        if node.operator not in ("ite", "const") or len(nodes) > _MAX_ITE_TREE_SIZE:
            return False
    return True


def collect_subterms(
    roots: Iterable[Term], get_leaf_sources: Callable[[Term], Iterable[Term]] | None = None
) -> list[Term]:
    """Return the subterms of `roots` in topological order, arguments first.

    If `get_leaf_sources` is given, the traversal continues from each leaf to the terms it returns.
    """
    # `get_leaf_sources` may create terms, so the order of the visits must not depend on addresses.
    stack = list(dict.fromkeys(roots))
    visited = set(stack)
    while stack:
        term = stack.pop()
        arguments: Iterable[Term] = term.arguments
        if not arguments and get_leaf_sources:
            arguments = get_leaf_sources(term)
        for argument in arguments:
            if argument not in visited:
                visited.add(argument)
                stack.append(argument)
    return sorted(visited, key=lambda term: term.index)


def compute_history_depth(terms: list[Term]) -> int:
    """The greatest total lag of nested `prev`s in `terms`, which are in topological order."""
    depths: dict[Term, int] = {}
    for term in terms:
        if term.operator == "prev":
            signal, steps = term.value
            depths[term] = steps + depths.get(signal, 0)
        else:
            depths[term] = max([depths.get(argument, 0) for argument in term.arguments], default=0)
    return max(depths.values(), default=0)


def evaluate_memoized[Key, Result](
    root: Key,
    cache: MutableMapping[Key, Result],
    get_dependencies: Callable[[Key], Iterable[Key]],
    compute: Callable[[Key], Result],
) -> Result:
    """Compute `root` after its dependencies, without recursion, and store the results in `cache`.

    `get_dependencies` is called again once those that it returned are cached, so it can inspect a
    guard before it selects a branch.
    """
    stack = [root]
    while stack:
        key = stack[-1]
        if key in cache:
            stack.pop()
        elif missing := [
            dependency for dependency in get_dependencies(key) if dependency not in cache
        ]:
            stack.extend(reversed(missing))
        else:
            cache[key] = compute(stack.pop())
    return cache[root]


def evaluate_trampolined[Result](
    root: Term,
    cache: MutableMapping[Term, Result],
    create_evaluator: Callable[[Term], Generator[Term, Result, Result]],
) -> Result:
    """Compute `root` without recursion, and store the results in `cache`.

    `create_evaluator` returns a generator that yields each dependency and is sent its result. It
    may remove terms from `cache` to have them computed again.
    """
    stack = [] if root in cache else [(root, create_evaluator(root))]
    result: Any = None
    while stack:
        term, evaluator = stack[-1]
        try:
            dependency = evaluator.send(result)
        except StopIteration as finished:
            result = cache[term] = finished.value
            stack.pop()
            continue
        if (result := cache.get(dependency)) is None:
            stack.append((dependency, create_evaluator(dependency)))
    return cache[root]


def get_sort(value_type: Type) -> Sort:
    if value_type.name == "real":
        return "real"
    return "bool" if value_type.name == "bool" else "int"
