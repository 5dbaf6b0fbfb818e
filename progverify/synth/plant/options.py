"""The options of the evolutionary search for a controller."""

from pydantic import Field

from progverify.synth.options import IslandOptions


class PlantSearchOptions(IslandOptions):
    # With the default of 0, the count depends on whether the spec has a simulator.
    islands: int = Field(default=0, ge=2, le=1_024)
    modes: int = Field(default=4, ge=1, le=32)
