"""Checks the invariant to which a flowpipe hands over its runs."""

from dataclasses import replace

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import InvariantTarget, PeakBoundUnion
from progverify.check.plant.flowpipe import Handover
from progverify.check.plant.lyapunov import check_invariant_ellipsoid
from progverify.check.plant.peak_to_peak import check_peak_bound_union
from progverify.check.plant.step_relaxation import StepRelaxer
from progverify.model.plant.obligations import PlantObligation

# Step numbers up to this are exact in float64.
_MAX_FIRST_STEP = 2**53


def build_invariant_obligation(obligation: PlantObligation) -> PlantObligation:
    """Return an invariant that implies `obligation`: a recurring goal must hold at every step."""
    if obligation.must_stop:
        raise EvidenceRejectedError("an invariant does not show that a run stops")
    if obligation.recurrence_goal is None:
        return obligation
    terms = obligation.system.terms
    violation = terms.disjoin([obligation.violation, terms.negate(obligation.recurrence_goal)])
    return replace(obligation, violation=violation, recurrence_goal=None)


def check_invariant_target(obligation: PlantObligation, target: InvariantTarget) -> Handover:
    # At step 0 a reach set does not yet hold the values of `prev` and of computed initial states.
    if not 1 <= target.first_step <= _MAX_FIRST_STEP:
        raise EvidenceRejectedError(f"the first step, {target.first_step}, is out of range")
    relaxer = StepRelaxer(build_invariant_obligation(obligation), target.first_step)
    if isinstance(target.invariant, PeakBoundUnion):
        return Handover(check_peak_bound_union(relaxer, target.invariant), target.first_step)
    region = check_invariant_ellipsoid(relaxer, target.invariant, target.first_step)
    return Handover(region, target.first_step)
