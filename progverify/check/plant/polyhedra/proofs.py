"""Checks a `PolyhedraProof`: a union of polyhedra for each step, and then an inductive union."""

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PolyhedraProof
from progverify.check.plant.polyhedra.images import MAX_POLYHEDRA, Polyhedra, PolyhedraStepper
from progverify.check.plant.polyhedra.pieces import PiecewiseAbstraction
from progverify.model.plant.obligations import PlantObligation

MAX_STEPS = 20_000


def _convert_invariant(stepper: PolyhedraStepper, proof: PolyhedraProof) -> Polyhedra:
    invariant = {entry.key: np.array(entry.offsets, float) for entry in proof.invariant}
    if len(invariant) > MAX_POLYHEDRA or not all(
        key and len(offsets) == len(stepper.get_normals(key)) and np.isfinite(offsets).all()
        for key, offsets in invariant.items()
    ):
        raise EvidenceRejectedError(
            f"the invariant is not up to {MAX_POLYHEDRA:,} polyhedra with an offset for each normal"
        )
    return invariant


def check_polyhedra_proof(obligation: PlantObligation, proof: PolyhedraProof) -> None:
    if proof.invariant and not obligation.is_invariant:
        raise EvidenceRejectedError("an invariant does not prove a liveness property")
    if not 0 <= proof.step_count <= MAX_STEPS:
        raise EvidenceRejectedError(f"the number of steps is not from 0 to {MAX_STEPS:,}")
    stepper = PolyhedraStepper(PiecewiseAbstraction(obligation, proof.template.box), proof.template)
    invariant, polyhedra = _convert_invariant(stepper, proof), stepper.compute_initial_polyhedra()
    for step in range(proof.step_count):
        polyhedra = stepper.advance_polyhedra(polyhedra, step == obligation.bound)
    for key, offsets in polyhedra.items():
        if key not in invariant or not (offsets <= invariant[key]).all():
            raise EvidenceRejectedError(
                f"runs are not shown to end or be in the invariant at step {proof.step_count}"
            )
    for key, offsets in invariant.items():
        stepper.check_polyhedron(key, offsets)
        if stepper.add_successors(key, offsets, invariant):
            raise EvidenceRejectedError("the polyhedra are not shown to be inductive")
