"""What a search has established about a property that it did not decide, and what to try next."""

from dataclasses import dataclass
from enum import Enum, auto

from progverify.workers.process_group import WorkerExit


@dataclass(frozen=True)
class SafeSteps:
    """A checker has shown that no run violates the obligation at steps 0 to `last_step`."""

    last_step: int
    # Whether a violation is a run that meets the condition of a `reachable`.
    is_reachability: bool = False


@dataclass(frozen=True)
class ProvedFraction:
    """A checker has proved the obligation from this fraction of the initial box, by volume."""

    fraction: float
    # Whether the box has a dimension for each input at step 0.
    includes_inputs: bool


@dataclass(frozen=True)
class WeakerProperty:
    """The property with looser bounds, `claim`, has been proved."""

    claim: str


@dataclass(frozen=True)
class NearestApproach:
    """At `step` of a simulated run, `comparison` is true with these values of its two sides."""

    comparison: str
    step: int
    left: float
    right: float


@dataclass(frozen=True)
class SimulatedRuns:
    """None of these float64 runs gave a counterexample that replays."""

    run_count: int
    max_steps: int
    # Of the run with the least margin, if the property is an invariant made of comparisons.
    nearest: NearestApproach | None = None
    # Whether some run violated the property in float64.
    has_unconfirmed_failure: bool = False


@dataclass(frozen=True)
class PrecisionLoss:
    """The reach sets of the unsplit initial box fail at `step`, and are loosest in `state`."""

    state: str
    step: int
    bounds: tuple[float, float]
    # The range of `state` at that step in sampled runs, if those are known to be runs of the spec.
    sampled_bounds: tuple[float, float] | None


@dataclass(frozen=True)
class UndecidedGuard:
    """Of the first `step_count` reach sets of the unsplit initial box, `undecided_count` lie on
    both sides of the guard with source `text`, or of a limit of the action with that name.
    """

    text: str
    is_action_limit: bool
    undecided_count: int
    step_count: int


@dataclass(frozen=True)
class UndecidedPoint:
    """Branch and bound has not ruled out a violation in a cell round these values, by name."""

    values: tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class UnboundedStates:
    """An invariant excludes every failure but an overflow of the policy, from one of `names`."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class UniformRuns:
    """Independent float64 runs, sampled as `run` samples them, and a confidence bound from them."""

    run_count: int
    passed_count: int
    undecided_count: int
    max_failure_rate: float
    confidence: float


Finding = (
    SafeSteps
    | ProvedFraction
    | WeakerProperty
    | SimulatedRuns
    | PrecisionLoss
    | UndecidedGuard
    | UndecidedPoint
    | UnboundedStates
)


class AdviceKind(Enum):
    MORE_MARGIN = auto()
    SMALLER_START = auto()
    NARROWER_INPUTS = auto()
    SMALLER_WORLD = auto()
    CLIPPED_SENSOR = auto()
    # These have a subject: a number of steps, a state, a query's formula, and a param.
    STEP_BOUND = auto()
    LEMMA = auto()
    QUERY = auto()
    BOUNDED_PARAM = auto()
    NARROWER_PARAM = auto()


@dataclass(frozen=True)
class Advice:
    kind: AdviceKind
    subject: str = ""


@dataclass(frozen=True)
class Diagnosis:
    """Why a proof goal is undecided."""

    # Whether a method that can prove the goal was stopped by the timeout.
    is_timed_out: bool
    # The description of the goal, unless it is the property itself.
    side_goal: str | None = None
    findings: tuple[Finding, ...] = ()
    # (method, its last message in prose)
    notes: tuple[tuple[str, str], ...] = ()
    worker_exits: tuple[WorkerExit, ...] = ()
    # Apart from a longer timeout, which applies if `is_timed_out`.
    advice: tuple[Advice, ...] = ()
    uniform_runs: UniformRuns | None = None

    def select_findings[Kind](self, kind: type[Kind]) -> list[Kind]:
        return [finding for finding in self.findings if isinstance(finding, kind)]
