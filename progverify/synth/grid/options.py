"""The options of the simulated annealing search in a grid world."""

from pydantic import Field

from progverify.synth.options import IslandOptions


class GridSearchOptions(IslandOptions):
    size: int = Field(default=64, ge=4, le=2_000)
