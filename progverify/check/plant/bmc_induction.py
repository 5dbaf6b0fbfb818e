"""SMT-based proofs: a single-step query, bounded model checking (BMC), and k-induction."""

from collections.abc import Iterator

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.rounding_lemmas import check_sat_with_lemmas
from progverify.check.plant.smt_encoding import EncodingOrigin, SmtEncoding
from progverify.check.smt_solver import SatResult
from progverify.domains import smtlib
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term, collect_subterms, compute_history_depth

# Solver time is superlinear in a decision tree's size, so a tree with more leaves than this is
# checked one leaf at a time.
_CASE_SPLIT_THRESHOLD = 8


def require_unsat(encoding: SmtEncoding, event: str) -> None:
    """Reject unless the assertions are unsatisfiable. If satisfiable, the hint is `encoding`."""
    result = check_sat_with_lemmas(encoding)
    if result is SatResult.SAT:
        raise EvidenceRejectedError(f"the solver found a model that allows {event}", encoding)
    if result is not SatResult.UNSAT:
        raise EvidenceRejectedError(f"the solver could not decide whether a model allows {event}")


def check_single_step(obligation: PlantObligation, exact_rounding: bool) -> None:
    origin = (
        EncodingOrigin.INPUT_WINDOW if obligation.is_open_loop else EncodingOrigin.ARBITRARY_STATE
    )
    invariant_bounds = obligation.analysis.invariant_bounds
    system = obligation.system
    encoding = SmtEncoding(system, origin, lambda _: invariant_bounds, exact_rounding)
    first_step = (
        -compute_history_depth(obligation.cone_of_influence) if obligation.is_open_loop else 0
    )
    for step in range(first_step, 1):
        encoding.add_assertion(obligation.assumption, step)
    if obligation.bound is not None and system.clock in obligation.state_terms:
        encoding.solver.assert_bounds(encoding.encode_term(system.clock, 0), None, obligation.bound)
    for disjunct, polarity in iter_disjuncts(obligation.violation, True):
        opposite = 0.0 if polarity else 1.0
        if invariant_bounds.get_endpoints(disjunct) != (opposite, opposite):
            with encoding.open_scope():
                _refute_disjunct(encoding, disjunct, polarity)


def iter_disjuncts(term: Term, polarity: bool) -> Iterator[tuple[Term, bool]]:
    """Yield (term, polarity) pairs, of which one holds whenever `term` equals `polarity`."""
    stack = [(term, polarity)]
    while stack:
        term, polarity = stack.pop()
        if term.operator == "not":
            stack.append((term.arguments[0], not polarity))
        elif term.operator == ("or" if polarity else "and"):
            stack.extend((argument, polarity) for argument in reversed(term.arguments))
        else:
            yield term, polarity


def _refute_disjunct(encoding: SmtEncoding, disjunct: Term, polarity: bool) -> None:
    """Show that `disjunct` cannot equal `polarity`, by case split on its largest decision tree."""
    terms = collect_subterms([disjunct])
    leaf_counts: dict[Term, int] = {}
    for term in terms:
        if term.operator == "ite":
            leaf_counts[term] = sum(leaf_counts.get(branch, 1) for branch in term.arguments[1:])
    # With shared subtrees there can be far more paths than terms; such a tree is not split.
    trees = [
        term
        for term, count in leaf_counts.items()
        if _CASE_SPLIT_THRESHOLD < count <= 2 * len(terms)
    ]
    tree = max(trees, key=leaf_counts.__getitem__, default=None)
    if tree is None or (tree, 0) in encoding.encoded_terms:
        encoding.add_assertion(disjunct, 0, polarity)
        require_unsat(encoding, "a step to fail")
        return
    encoding.solver.disable_relevancy()
    result = encoding.encoded_terms[tree, 0] = encoding.declare_free_variable(tree, 0)
    encoding.add_assertion(disjunct, 0, polarity)
    for term in terms:
        if term.operator in ("var", "prev") or (
            term.operator == "read" and not term.arguments[0].arguments
        ):
            encoding.encode_term(term, 0)
    _refute_by_case_split(encoding, tree, result, leaf_counts)


def _refute_by_case_split(
    encoding: SmtEncoding, tree: Term, result: smtlib.SmtValue, leaf_counts: dict[Term, int]
) -> None:
    """Recursion enters only the smaller branch, so its depth is logarithmic in the tree's size."""
    while tree in leaf_counts:
        guard, *branches = tree.arguments
        smaller = min((0, 1), key=lambda side: leaf_counts.get(branches[side], 1))
        encoding.encode_term(guard, 0)
        with encoding.open_scope():
            encoding.add_assertion(guard, 0, smaller == 0)
            _refute_by_case_split(encoding, branches[smaller], result, leaf_counts)
        encoding.add_assertion(guard, 0, smaller != 0)
        tree = branches[1 - smaller]
    value = encoding.encode_term(tree, 0)
    equality = encoding.solver.apply_operator("iff" if tree.sort == "bool" else "eq", result, value)
    encoding.solver.add_assertion(str(equality))
    require_unsat(encoding, "a step to fail")


class BoundedModelChecker:
    """Incremental BMC: proves one step safe at a time. Do not reuse it after a rejection."""

    def __init__(self, obligation: PlantObligation, exact_rounding: bool) -> None:
        self.obligation = obligation
        self.encoding = SmtEncoding(
            obligation.system,
            EncodingOrigin.INITIAL_STATE,
            obligation.analysis.compute_bounds_up_to,
            exact_rounding,
        )
        self.encoding.add_assertion(obligation.start_condition, 0)
        self.safe_depth = -1

    def check_to_depth(self, depth: int) -> None:
        """Show that no run fails at steps 0 to `depth`."""
        obligation = self.obligation
        encoding = self.encoding
        for step in range(self.safe_depth + 1, depth + 1):
            if obligation.bound is not None and step > obligation.bound:
                return
            if step:
                encoding.add_assertion(obligation.stop_condition, step - 1, False)
            encoding.add_assertion(obligation.assumption, step)
            violation = encoding.encode_term(obligation.get_violation_at(step), step)
            with encoding.open_scope():
                encoding.solver.add_assertion(violation)
                require_unsat(encoding, f"step {step} to fail")
            encoding.solver.add_assertion(smtlib.format_not(violation))
            self.safe_depth = step

    def is_complete(self) -> bool:
        """The completeness check: whether every run has stopped by step `safe_depth`."""
        obligation = self.obligation
        encoding = self.encoding
        if self.safe_depth == obligation.bound:
            return True
        stop = encoding.encode_term(obligation.stop_condition, self.safe_depth)
        if stop == smtlib.FALSE and obligation.stop_condition.operator == "const":
            return False
        with encoding.open_scope():
            encoding.solver.add_assertion(smtlib.format_not(stop))
            result = check_sat_with_lemmas(encoding)
        return result is SatResult.UNSAT


def check_inductive_step(
    obligation: PlantObligation, depth: int, exact_rounding: bool, timeout: float | None
) -> None:
    invariant_bounds = obligation.analysis.invariant_bounds
    encoding = SmtEncoding(
        obligation.system,
        EncodingOrigin.ARBITRARY_STATE,
        lambda _: invariant_bounds,
        exact_rounding,
        timeout,
    )
    for step in range(depth + 1):
        encoding.add_assertion(obligation.assumption, step)
        encoding.add_assertion(obligation.violation, step, step == depth)
        if step < depth:
            encoding.add_assertion(obligation.stop_condition, step, False)
    require_unsat(encoding, f"a step to fail after {depth} that do not")
