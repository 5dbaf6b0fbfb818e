"""A partition of a grid into rectangular blocks, each with a set of possible cell values."""

from collections.abc import Callable
from typing import NamedTuple

from progverify.check.grid.linear_constraints import LinearExpression
from progverify.check.grid.symbolic_int import SlotValue

# A value, or a marker that stands for one: see `abstract_grid.INITIAL_VALUE`.
CellValue = SlotValue | str | tuple[int, SlotValue]
# For each grid that is written to: the possible values of a block's cells.
BlockContent = tuple[frozenset[CellValue], ...]


class GridPartition(NamedTuple):
    """The cuts are strictly increasing and strictly inside the grid, so no block is empty.

    A cut is the first row, or column, of the blocks after it. A band is one row of blocks.
    """

    row_cuts: tuple[LinearExpression, ...]
    column_cuts: tuple[LinearExpression, ...]
    contents: tuple[tuple[BlockContent, ...], ...]

    def transpose(self) -> GridPartition:
        return GridPartition(
            self.column_cuts, self.row_cuts, tuple(zip(*self.contents, strict=True))
        )

    def split_band(self, band: int, row: LinearExpression) -> GridPartition:
        """Return the partition with `band` split in two at `row`."""
        row_cuts = (*self.row_cuts[:band], row, *self.row_cuts[band:])
        return GridPartition(
            row_cuts, self.column_cuts, (*self.contents[: band + 1], *self.contents[band:])
        )

    def replace_block_values(
        self, row_band: int, column_band: int, grid: int, values: frozenset[CellValue]
    ) -> GridPartition:
        band = self.contents[row_band]
        content = band[column_band]
        band = (
            *band[:column_band],
            (*content[:grid], values, *content[grid + 1 :]),
            *band[column_band + 1 :],
        )
        return self._replace(
            contents=(*self.contents[:row_band], band, *self.contents[row_band + 1 :])
        )

    def rewrite_cuts(
        self, rewrite: Callable[[LinearExpression], LinearExpression | None]
    ) -> GridPartition:
        """Apply `rewrite` to each cut. Drop cuts that give None or that separate equal bands."""
        partition = (
            self._rewrite_row_cuts(rewrite).transpose()._rewrite_row_cuts(rewrite).transpose()
        )
        return (
            partition._rewrite_row_cuts(lambda cut: cut)
            .transpose()
            ._rewrite_row_cuts(lambda cut: cut)
            .transpose()
        )

    def _rewrite_row_cuts(
        self, rewrite: Callable[[LinearExpression], LinearExpression | None]
    ) -> GridPartition:
        row_cuts, bands = [], [self.contents[0]]
        for old_cut, band in zip(self.row_cuts, self.contents[1:], strict=True):
            if (cut := rewrite(old_cut)) is None:
                bands[-1] = tuple(map(join_contents, bands[-1], band, strict=True))
            elif band != bands[-1]:
                row_cuts.append(cut)
                bands.append(band)
        return GridPartition(tuple(row_cuts), self.column_cuts, tuple(bands))


def join_contents(left: BlockContent, right: BlockContent) -> BlockContent:
    return left if left == right else tuple(map(frozenset.union, left, right, strict=True))
