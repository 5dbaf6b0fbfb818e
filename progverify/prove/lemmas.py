"""Decides the lemmas of a spec before its other properties, which may assume the proved ones."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import takewhile

from progverify.check.evidence import LemmaName
from progverify.check.obligations import (
    CheckedEvidence,
    ObligationKind,
    ReplayedRun,
    prepend_evidence,
)
from progverify.check.verdicts import Verdict
from progverify.prove.scheduler import Decision
from progverify.syntax.typed import Property

Lemmas = tuple[Property, ...]


class LemmaProver[Run: ReplayedRun]:
    """`decide` takes a property, the lemmas that it may assume, and a `time.monotonic` deadline.

    A lemma may assume only the lemmas that are declared before it.
    """

    def __init__(
        self,
        properties: Iterable[Property],
        decide: Callable[[Property, Lemmas, float], Decision[Run]],
    ) -> None:
        self._lemmas = [prop for prop in properties if prop.syntax.is_lemma]
        self._decide = decide
        # By the names of the lemmas that were assumed, followed by that of the decided lemma.
        self._decisions: dict[tuple[str, ...], Decision[Run]] = {}

    def decide_property(self, prop: Property, deadline: float) -> Decision[Run]:
        """Each lemma that is not yet decided gets half of the time that remains."""
        proved: Lemmas = ()
        lemma_evidence: list[CheckedEvidence[Run] | LemmaName] = []
        for lemma in takewhile(lambda lemma: lemma.name != prop.name, self._lemmas):
            if (key := _build_key(lemma, proved)) not in self._decisions:
                self._decisions[key] = self._decide(
                    lemma, proved, (time.monotonic() + deadline) / 2
                )
            if (judgement := self._decisions[key].judgement).verdict is Verdict.PROVED:
                lemma_evidence += [LemmaName(lemma.name), *judgement.checked_evidence]
                proved += (lemma,)
        is_lemma = any(lemma is prop for lemma in self._lemmas)
        decision = self._decisions.get(_build_key(prop, proved)) if is_lemma else None
        if decision is None or decision.judgement.verdict is Verdict.UNKNOWN:
            decision = self._decide(prop, proved, deadline)
        if is_lemma:
            self._decisions[_build_key(prop, proved)] = decision
        kinds = [checked.kind for checked in decision.judgement.checked_evidence]
        if ObligationKind.PROPERTY_GIVEN_LEMMAS in kinds:
            return replace(decision, judgement=prepend_evidence(decision.judgement, lemma_evidence))
        return decision


def _build_key(lemma: Property, assumed: Lemmas) -> tuple[str, ...]:
    return *(prop.name for prop in assumed), lemma.name
