"""Evidence that a proof method submits for or against an obligation. Untrusted until checked."""

from collections.abc import Mapping
from dataclasses import dataclass

from progverify.domains.exact import ExactNumber

# Evidence that selects the obligations of the evidence after it


@dataclass(frozen=True)
class LemmaName:
    """The evidence that follows proves the lemma `name`, which all later evidence may assume."""

    name: str


@dataclass(frozen=True)
class Deadline:
    """The evidence that follows proves the property with `steps` as its missing step bound."""

    steps: int


# Evidence about probabilities and expected returns


@dataclass(frozen=True)
class ValueBounds:
    """The model is finite, and solving its Markov chain encloses the value in these bounds."""

    lower: float
    upper: float


# Evidence about plants


@dataclass(frozen=True)
class PlantChoices:
    """One run: a rational for each choice, by name. Booleans and enum values count from 0."""

    start: Mapping[str, ExactNumber]
    inputs: tuple[Mapping[str, ExactNumber], ...]


@dataclass(frozen=True)
class FeasibleStart:
    """The assumptions are satisfiable. `start` is a witness, for when the solver is inexact."""

    start: PlantChoices | None = None


@dataclass(frozen=True)
class IntervalBoundsProof:
    """Interval analysis of the transition system rules out a violation."""


@dataclass(frozen=True)
class SingleStepProof:
    """No step violates the property, whatever its history. This is how open loops are proved.

    `exact_rounding`, here and below, enables lazily added lemmas about float64 rounding.
    """

    exact_rounding: bool = False


@dataclass(frozen=True)
class BranchAndBoundProof:
    """Bisecting an open loop's input window rules out a violation within about `max_cells` cells.

    Each cell is enclosed in affine forms if `is_affine`, and otherwise in intervals.
    """

    is_affine: bool
    max_cells: int


@dataclass(frozen=True)
class BmcProof:
    """Bounded model checking: no violation up to step `depth`, and no run is undecided after it."""

    depth: int
    exact_rounding: bool = False


@dataclass(frozen=True)
class KInductionProof:
    """k-induction: the first `depth` steps are safe, as is any step after `depth` safe steps."""

    depth: int
    exact_rounding: bool = False


# An interval for each term of `PlantObligation.state_terms`.
Box = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Facet:
    """The half-space `sum(normal[i] * state_terms[i]) <= offset`.

    `support` is only a hint: the indices of facets that may suffice to prove this one inductive.
    """

    normal: tuple[float, ...]
    offset: float
    support: tuple[int, ...] = ()


@dataclass(frozen=True)
class InvariantPolytope:
    """An inductive invariant: it contains every initial state, is safe, and no step leaves it."""

    box: Box
    facets: tuple[Facet, ...]


@dataclass(frozen=True)
class FlowpipeSegment:
    """The settings for propagating a box of states as zonotopes for up to `max_steps` steps.

    Each of `splits`, (cell, dimension), bisects a cell: the lower half keeps its index and the
    upper half is appended, so the cells cover the box for any `splits`. Reach sets fork at guards
    until there are `max_forks` of them, and keep about `generator_count` generators.
    """

    max_steps: int
    splits: tuple[tuple[int, int], ...] = ()
    max_forks: int = 0
    generator_count: int = 200


@dataclass(frozen=True)
class FlowpipeProof:
    """Every run is safe until it stops or enters `box`; `recurrent` leads from `box` into `box`."""

    initial: FlowpipeSegment
    box: Box | None = None
    recurrent: FlowpipeSegment | None = None


@dataclass(frozen=True)
class PeakToPeakBound:
    """An invariant interval for each term of `collect_bounded_terms`.

    `step_count` is the number of steps of the impulse response that are summed.
    """

    bounds: Box
    step_count: int


@dataclass(frozen=True)
class InvariantEllipsoid:
    """No step fails in, or leaves, the set of x = center + shape @ z with a z of length at most 1.

    x has the numeric states with the indices `variables`. Each of `splits`, (piece, term, value),
    cuts a piece of the set where a term of `CaseSplitter.terms` has that value. The lower part
    keeps its index, and the upper part is appended. A step is relaxed on each piece separately.

    With `stages` the set shrinks. After each (step count, zoom), z is no longer than 1/zoom.
    """

    variables: tuple[int, ...]
    center: tuple[float, ...]
    shape: tuple[tuple[float, ...], ...]
    splits: tuple[tuple[int, int, float], ...] = ()
    stages: tuple[tuple[int, float], ...] = ()


@dataclass(frozen=True)
class PeakBoundUnion:
    """Several invariants, each for the runs whose params are within its bounds."""

    cases: tuple[PeakToPeakBound, ...]


@dataclass(frozen=True)
class InvariantTarget:
    """An invariant of the steps from `first_step` on."""

    first_step: int
    invariant: PeakBoundUnion | InvariantEllipsoid


@dataclass(frozen=True)
class HandoverProof:
    """Every run is safe until it stops or enters `target`."""

    initial: FlowpipeSegment
    target: InvariantTarget


@dataclass(frozen=True)
class SaturationProof:
    """The first `step_count` steps are safe, each shown by at most `max_cases` cases of the clips.

    Unless that reaches the obligation's bound, the last `depth` of them are within `bounds`, and a
    step after `depth` such steps is safe and within them too. `bounds` are for the numeric states
    and then the operands of `list_clips`.
    """

    step_count: int
    max_cases: int
    depth: int = 0
    bounds: Box = ()


@dataclass(frozen=True)
class CellFixpoint:
    """Runs reach at most `max_cells` cells, all safe. State term i has width 2^exponents[i]."""

    exponents: tuple[int, ...]
    max_cells: int


@dataclass(frozen=True)
class Monomial:
    """`coefficient` times the product of `factors`, which are indices as in `plant.polynomials`."""

    coefficient: ExactNumber
    factors: tuple[int, ...]


Polynomial = tuple[Monomial, ...]


@dataclass(frozen=True)
class Inequality:
    """`polynomial >= 0`, or `> 0` if `is_strict`. `cofactor` is its Darboux cofactor in a flow."""

    polynomial: Polynomial
    is_strict: bool = False
    cofactor: Polynomial = ()


# A disjunction.
Clause = tuple[Inequality, ...]


@dataclass(frozen=True)
class PolynomialInvariant:
    """An inductive conjunction of `clauses` and, for liveness, a lexicographic ranking function."""

    clauses: tuple[Clause, ...]
    ranking: tuple[Polynomial, ...] = ()


@dataclass(frozen=True)
class RecurrentSet:
    """A run that never meets its goal: `prefix`, and then its last inputs repeated for ever.

    The conjunction of `clauses` holds from the last step of `prefix` on.
    """

    prefix: PlantChoices
    clauses: tuple[Clause, ...]


@dataclass(frozen=True)
class PolyhedraTemplate:
    """The shape of a union of polyhedra, in coordinates that map `box` to [-1, 1]^n.

    Runs share a polyhedron if their last `history_length` modes agree, and so does their age: the
    number of steps for which the modes have had that period. After `age_count` ages, the last
    `len(frames)` recur. The normals at age a are the axes, their negations and
    `frames[a % len(frames)]`.
    """

    box: Box
    frames: tuple[tuple[tuple[float, ...], ...], ...]
    history_length: int
    age_count: int


@dataclass(frozen=True)
class Polyhedron:
    """The offsets that bound the states with `key`: an age, and then modes, latest first."""

    key: tuple[int, ...]
    offsets: tuple[float, ...]


@dataclass(frozen=True)
class PolyhedraProof:
    """Each run is safe until it ends or, at step `step_count`, is in the inductive `invariant`."""

    template: PolyhedraTemplate
    step_count: int
    invariant: tuple[Polyhedron, ...] = ()


DirectProof = (
    IntervalBoundsProof
    | SingleStepProof
    | BranchAndBoundProof
    | BmcProof
    | KInductionProof
    | InvariantPolytope
    | FlowpipeProof
    | PeakToPeakBound
    | HandoverProof
    | SaturationProof
    | CellFixpoint
    | PolyhedraProof
    | PolynomialInvariant
)


@dataclass(frozen=True)
class ClipAbstractionProof:
    """`proof` holds if each clip that is bound to one of `names` has any value in its range.

    It also shows that no reading exceeds `reading_limit`, within which the policy has no fault.
    """

    names: tuple[str, ...]
    reading_limit: float
    proof: DirectProof


PlantProof = DirectProof | ClipAbstractionProof


# Evidence about grid worlds


@dataclass(frozen=True)
class GridChoices:
    """One run: a value for each free param, and the outcome of each nondeterministic choice."""

    params: Mapping[str, int]
    outcomes: tuple[int, ...]


@dataclass(frozen=True)
class ExplicitStateProof:
    """Explicit-state model checking: the reachable states are few enough to enumerate."""


@dataclass(frozen=True)
class AbstractionProof:
    """No run of the abstract state space with this precision fails. Any precision is sound."""

    # Values in [-value_bound, value_bound] are distinguished; the others are widened.
    value_bound: int
    # Cells are distinguished within this distance of a mutable symbolic slot, and of an edge.
    window_radius: int = 0
    edge_distance: int = 0
    # Whether the grids have a concrete size and concrete cells.
    concrete_grids: bool = False
    # Whether chosen cells are widened outside the window, in a grid of concrete size.
    forgets_cells: bool = False
    # If given, states are joined unless they differ in a value within this distance of 0.
    partition_radius: int | None = None


@dataclass(frozen=True)
class PolynomialRanking:
    """A bound on the remaining actions at each of `cut_points`, which are nodes of an abstraction.

    The factors of `potentials` index the symbolic slots. `certificates` has a Handelman certificate
    for each ranking condition, whose factors index the inequalities of that condition.
    """

    cut_points: tuple[int, ...]
    potentials: tuple[Polynomial, ...]
    certificates: tuple[Polynomial, ...]


@dataclass(frozen=True)
class StepBoundProof:
    """`abstraction` proves the property without its step bounds, and `rankings` prove those."""

    abstraction: AbstractionProof
    rankings: tuple[PolynomialRanking, ...]
