"""Checks evidence for one obligation of a plant, by dispatching on the type of the evidence."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from progverify.check import evidence as proofs
from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import (
    Box,
    FlowpipeSegment,
    InvariantTarget,
    PlantChoices,
    PlantProof,
)
from progverify.check.obligations import DEFINEDNESS_KINDS, CheckedEvidence, ObligationKind
from progverify.check.plant.algebraic.invariants import check_polynomial_invariant
from progverify.check.plant.bmc_induction import (
    BoundedModelChecker,
    check_inductive_step,
    check_single_step,
)
from progverify.check.plant.clip_abstraction import reduce_by_clip_abstraction
from progverify.check.plant.input_window import InputWindow
from progverify.check.plant.invariant_polytope import check_invariant_polytope
from progverify.check.plant.replay import PlantTrace, replay_plant_run
from progverify.check.plant.window_partition import WindowPartition
from progverify.floating_point import require_default_mode
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import compute_history_depth
from progverify.syntax.typed import Property

# These import numba, so each is imported when its kind of evidence is checked.
if TYPE_CHECKING:
    from progverify.check.plant.branch_and_bound import CellPartition
    from progverify.check.plant.explicit_states import ExplicitStateChecker
    from progverify.check.plant.flowpipe import Handover
    from progverify.check.plant.reachability.model import ReachModel
    from progverify.check.plant.saturation.unrolling import Unrolling

CheckedPlantEvidence = CheckedEvidence[PlantTrace]
# Where a flowpipe may end, other than where its runs stop.
FlowpipeTarget = Box | InvariantTarget | None


class PlantChecker:
    """Every check returns the checked evidence or raises `EvidenceRejectedError`.

    It caches what it has verified, so that a proof method can extend its earlier evidence.
    """

    def __init__(self, obligation: PlantObligation, prop: Property, kind: ObligationKind) -> None:
        self.obligation = obligation
        self.prop = prop
        self.kind = kind
        self.faults_only = kind in DEFINEDNESS_KINDS
        # The latest partition of `input_window`, by whether it uses affine forms.
        self._window_partitions: dict[bool, WindowPartition] = {}
        self._bmc_checkers: dict[bool, BoundedModelChecker] = {}
        # The latest partition for each segment without its splits, origin and target.
        self._partitions: dict[
            tuple[FlowpipeSegment, Box | None, FlowpipeTarget], CellPartition
        ] = {}
        self._handovers: dict[InvariantTarget, Handover] = {}

    @cached_property
    def reach_model(self) -> ReachModel:
        from progverify.check.plant.reachability.model import compile_reach_model

        return compile_reach_model(self.obligation)

    @cached_property
    def input_window(self) -> InputWindow:
        return InputWindow(self.obligation)

    @cached_property
    def unrolling(self) -> Unrolling:
        from progverify.check.plant.saturation.unrolling import Unrolling

        return Unrolling(self.obligation)

    @cached_property
    def explicit_checker(self) -> ExplicitStateChecker:
        from progverify.check.plant.explicit_states import ExplicitStateChecker

        return ExplicitStateChecker(self)

    @cached_property
    def history_length(self) -> int | None:
        """The number of earlier steps that a step depends on, or None if it depends on `t`."""
        system = self.obligation.system
        values = [term for term in system.values.values() if term is not system.clock]
        terms = system.compute_cone_of_influence([*values, *self.obligation.cone_of_influence])
        return None if system.clock in terms else compute_history_depth(terms)

    def check_evidence(self, evidence: object) -> CheckedPlantEvidence:
        if isinstance(evidence, PlantChoices):
            return self.replay_run(evidence)
        if isinstance(evidence, proofs.ExplicitStateProof):
            return self.check_explicit_states()
        if isinstance(evidence, PlantProof):
            return self.check_proof(evidence)
        raise EvidenceRejectedError("the evidence is not about a plant")

    def replay_run(self, choices: PlantChoices) -> CheckedPlantEvidence:
        require_default_mode()
        problem = self.obligation.system.problem
        trace = replay_plant_run(problem, self.prop, choices, self.history_length, self.faults_only)
        return CheckedEvidence(self.kind, trace.choices, trace)

    def check_explicit_states(self, max_states: int | None = None) -> CheckedPlantEvidence:
        """Unlike `check_proof`, this returns a run that decides the obligation if it finds one."""
        require_default_mode()
        return self.explicit_checker.check_states(max_states)

    def check_proof(self, proof: PlantProof, timeout: float | None = None) -> CheckedPlantEvidence:
        """`timeout`, in seconds, is a best-effort limit on the inductive step of k-induction."""
        require_default_mode()
        obligation = self.obligation
        if isinstance(proof, proofs.ClipAbstractionProof):
            abstraction = reduce_by_clip_abstraction(
                obligation, self.prop, self.kind, proof.names, proof.reading_limit
            )
            PlantChecker(abstraction, self.prop, self.kind).check_proof(proof.proof, timeout)
            return CheckedEvidence(self.kind, proof)
        if not obligation.is_invariant and not isinstance(
            proof,
            proofs.BmcProof
            | proofs.FlowpipeProof
            | proofs.PolyhedraProof
            | proofs.PolynomialInvariant
            | proofs.HandoverProof,
        ):
            raise EvidenceRejectedError("an invariant does not prove a liveness property")
        match proof:
            case proofs.IntervalBoundsProof():
                if not obligation.analysis.is_always_false(obligation.violation):
                    raise EvidenceRejectedError("interval bounds do not rule out a failure")
            case proofs.SingleStepProof(exact_rounding):
                check_single_step(obligation, exact_rounding)
            case proofs.BranchAndBoundProof(is_affine):
                partition = self._window_partitions.get(is_affine)
                (partition or self.create_window_partition(is_affine)).check_all_cells(proof)
            case proofs.BmcProof(depth, exact_rounding):
                if depth < 0 or not self._run_bmc(depth, exact_rounding).is_complete():
                    raise EvidenceRejectedError(f"runs may go on past step {depth}")
            case proofs.KInductionProof(depth, exact_rounding):
                if depth < 0:
                    raise EvidenceRejectedError("the depth is negative")
                check_inductive_step(obligation, depth, exact_rounding, timeout)
                self._run_bmc(depth - 1, exact_rounding)
            case proofs.InvariantPolytope():
                check_invariant_polytope(obligation, proof)
            case proofs.PolynomialInvariant():
                check_polynomial_invariant(obligation, proof, timeout)
            case proofs.PeakToPeakBound():
                from progverify.check.plant.peak_to_peak import check_peak_to_peak_bound

                check_peak_to_peak_bound(obligation, proof)
            case proofs.SaturationProof():
                self.unrolling.check_proof(proof, obligation.bound)
            case proofs.CellFixpoint():
                from progverify.check.plant.cell_fixpoint import check_cell_fixpoint

                check_cell_fixpoint(obligation, proof)
            case proofs.PolyhedraProof():
                from progverify.check.plant.polyhedra.proofs import check_polyhedra_proof

                check_polyhedra_proof(obligation, proof)
            case proofs.FlowpipeProof(initial, None, None):
                self.check_flowpipe_segment(initial, None, None)
            case proofs.FlowpipeProof(initial, box, recurrent):
                if obligation.must_stop or not isinstance(box, tuple) or recurrent is None:
                    raise EvidenceRejectedError("returning to a box does not show that a run stops")
                self.check_flowpipe_segment(recurrent, box, box)
                self.check_flowpipe_segment(initial, None, box)
            case proofs.HandoverProof(initial, InvariantTarget() as target):
                self.check_flowpipe_segment(initial, None, target)
            case _:
                raise EvidenceRejectedError("the evidence is not a known type of proof")
        return CheckedEvidence(self.kind, proof)

    def create_window_partition(self, is_affine: bool) -> WindowPartition:
        """Return the cells of `input_window`. Those that it refutes need not be checked again."""
        require_default_mode()
        self._window_partitions[is_affine] = WindowPartition(self.input_window, is_affine)
        return self._window_partitions[is_affine]

    def is_safe_to_depth(self, depth: int, exact_rounding: bool) -> bool:
        """Whether the last BMC run showed that no run fails at steps 0 to `depth`."""
        return (
            exact_rounding in self._bmc_checkers
            and self._bmc_checkers[exact_rounding].safe_depth >= depth
        )

    def _run_bmc(self, depth: int, exact_rounding: bool) -> BoundedModelChecker:
        # A checker that rejects is not cached again, because its encoding escapes as the hint.
        bmc_checker = self._bmc_checkers.pop(exact_rounding, None)
        if bmc_checker is None or bmc_checker.safe_depth > depth:
            bmc_checker = BoundedModelChecker(self.obligation, exact_rounding)
        bmc_checker.check_to_depth(depth)
        self._bmc_checkers[exact_rounding] = bmc_checker
        return bmc_checker

    def check_invariant_target(self, target: InvariantTarget) -> Handover:
        from progverify.check.plant.handover import check_invariant_target

        require_default_mode()
        if target not in self._handovers:
            self._handovers[target] = check_invariant_target(self.obligation, target)
        return self._handovers[target]

    def create_partition(
        self, segment: FlowpipeSegment, origin: Box | None, target: FlowpipeTarget
    ) -> CellPartition:
        """Return the cells of `segment`. Those that it proves safe need not be checked again."""
        from progverify.check.plant.branch_and_bound import CellPartition
        from progverify.check.plant.flowpipe import build_flowpipe

        require_default_mode()
        if isinstance(target, InvariantTarget):
            assert origin is None, "a handover counts steps from the start"
            flowpipe = build_flowpipe(self.obligation, self.reach_model, segment, None, None)
            flowpipe = replace(flowpipe, handover=self.check_invariant_target(target))
        else:
            flowpipe = build_flowpipe(self.obligation, self.reach_model, segment, origin, target)
        partition = CellPartition(flowpipe, segment.splits)
        self._partitions[replace(segment, splits=()), origin, target] = partition
        return partition

    def check_flowpipe_segment(
        self, segment: FlowpipeSegment, origin: Box | None, target: FlowpipeTarget
    ) -> None:
        partition = self._partitions.get((replace(segment, splits=()), origin, target))
        if partition is None or tuple(partition.splits) != segment.splits:
            partition = self.create_partition(segment, origin, target)
        partition.check_all_cells()
