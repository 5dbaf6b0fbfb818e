"""Default witness runs for the vacuity checks of a version 1 certificate, which stored none."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import ExplicitStateProof
from progverify.check.grid.checker import GridChecker
from progverify.reference.grid.params import iter_param_choices

_SETTING_COUNT = 256
_STATE_LIMIT = 100_000


def iter_grid_witnesses(checker: GridChecker) -> Iterator[object]:
    """Yield an exhaustive search if the params are bounded, or else runs of the smallest worlds."""
    if all(param.high is not None for param in checker.obligation.free_params):
        yield ExplicitStateProof()
        return
    with suppress(EvidenceRejectedError):
        for params in islice(iter_param_choices(checker.obligation.problem.world), _SETTING_COUNT):
            if witness := checker.find_counterexample(params, _STATE_LIMIT):
                yield witness.evidence
