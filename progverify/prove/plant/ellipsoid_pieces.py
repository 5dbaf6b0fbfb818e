"""Chooses where to cut an ellipsoid: at each switch, and then where that removes most noise."""

import math
from collections.abc import Iterator

import numpy as np

from progverify.check.plant.case_splitting import CaseSplitter
from progverify.check.plant.ellipsoid import Ellipsoid, RelaxedPiece
from progverify.check.plant.lyapunov import list_piece_cuts
from progverify.domains.intervals import Interval
from progverify.prove.plant.switch_points import SwitchPoint

MAX_PIECES = 600
# A bisection is made if it leaves at most this fraction of a piece's noise.
_MAX_NOISE_FRACTION = 0.85


def get_noise_length(piece: RelaxedPiece) -> float:
    return float(np.nan_to_num(piece.noise_length, nan=math.inf))


class EllipsoidPartition:
    """Pieces that are kept while the ellipsoid changes."""

    def __init__(self, splitter: CaseSplitter, switch_points: list[SwitchPoint]) -> None:
        self._splitter, self._switch_points = splitter, switch_points
        self.splits: list[tuple[int, int, float]] = []
        self.cuts = list_piece_cuts(splitter, ())

    def _split_piece(self, index: int, term_index: int, value: float) -> None:
        self.splits.append((index, term_index, value))
        self.cuts[index], upper = self._splitter.split_bounds(self.cuts[index], term_index, value)
        self.cuts.append(upper)

    def relax_pieces(self, ellipsoid: Ellipsoid) -> dict[int, RelaxedPiece]:
        """Cut each piece at the switches within it, and return those that are not empty."""
        pieces, index = {}, 0
        while index < len(self.cuts):
            if piece := ellipsoid.relax_piece(self._splitter, self.cuts[index]):
                crossed = (point for point in self._switch_points if point.is_inside(piece.bounds))
                if (point := next(crossed, None)) and len(self.cuts) < MAX_PIECES:
                    self._split_piece(index, point.term_index, point.value)
                    continue
                pieces[index] = piece
            index += 1
        return pieces

    def has_additive_noise(
        self, pieces: dict[int, RelaxedPiece], larger_ellipsoid: Ellipsoid
    ) -> bool:
        """Whether the noisiest of `pieces` has relatively less noise in a larger ellipsoid."""
        index = max(pieces, key=lambda index: get_noise_length(pieces[index]))
        larger = larger_ellipsoid.relax_piece(self._splitter, self.cuts[index])
        limit = _MAX_NOISE_FRACTION * get_noise_length(pieces[index])
        return larger is not None and get_noise_length(larger) < limit

    def _iter_bisections(self, bounds: Interval) -> Iterator[tuple[int, float]]:
        widths = np.ptp(bounds, axis=0)
        for index in np.flatnonzero(self._splitter.is_splittable & (widths > 0) & (widths < 2**52)):
            yield int(index), float(bounds[:, index].mean())

    def _select_term(self, ellipsoid: Ellipsoid, index: int, piece: RelaxedPiece) -> int | None:
        def measure_noise(term_index: int, value: float) -> float:
            parts = self._splitter.split_bounds(self.cuts[index], term_index, value)
            halves = filter(None, (ellipsoid.relax_piece(self._splitter, part) for part in parts))
            return max(map(get_noise_length, halves), default=0.0)

        noises = {item[0]: measure_noise(*item) for item in self._iter_bisections(piece.bounds)}
        best = min(noises, key=noises.__getitem__, default=None)
        is_useful = best is not None and noises[best] < _MAX_NOISE_FRACTION * get_noise_length(
            piece
        )
        return best if is_useful else None

    def bisect_noisy_pieces(self, ellipsoid: Ellipsoid, pieces: dict[int, RelaxedPiece]) -> bool:
        """Bisect the noisier of `pieces` across the term that helps the noisiest, if any does."""
        noises = {index: get_noise_length(piece) for index, piece in pieces.items()}
        noisiest = max(noises, key=noises.__getitem__)
        indices = [index for index in noises if noises[index] >= 0.6 * noises[noisiest]]
        if len(self.cuts) + len(indices) > MAX_PIECES:
            return False
        if (term_index := self._select_term(ellipsoid, noisiest, pieces[noisiest])) is None:
            return False
        for index in indices:
            midpoints = dict(self._iter_bisections(pieces[index].bounds))
            if term_index in midpoints:
                self._split_piece(index, term_index, midpoints[term_index])
        return True
