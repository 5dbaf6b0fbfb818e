"""The options of the methods that search in an embedding: LEAPS and HPRL."""

from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, field_validator

from progverify.errors import InputError
from progverify.synth.options import Options, TargetOptions

if TYPE_CHECKING:
    from progverify.learn.embedding.decoders import Decoder


class LatentOptions(Options):
    # A path, a `Decoder`, or None for the embedding that is bundled with progverify.
    embedding: Any = None
    worlds: int = Field(default=12, ge=1, le=1_024)

    @field_validator("embedding")
    @classmethod
    def _check_embedding(cls, value: object) -> object:
        if value is None or isinstance(value, str | PathLike):
            return value
        dimensions = getattr(value, "dimensions", None)
        if isinstance(dimensions, Integral) and int(dimensions) > 0 and hasattr(value, "decode"):
            return value
        raise InputError("an embedding is a file, or an object with `dimensions` and `decode`")

    @cached_property
    def custom_decoder(self) -> Decoder | None:
        """The decoder that `embedding` specifies. Reading it from a file imports torch."""
        if isinstance(self.embedding, str | PathLike):
            from progverify.learn.embedding.decoders import read_embedding

            return read_embedding(Path(self.embedding))
        return self.embedding

    def get_inputs(self) -> list[object]:
        return [self.embedding]


class CemOptions(LatentOptions):
    searches: int = Field(default=16, ge=1, le=4_096)
    population: int = Field(default=64, ge=2, le=4_096)
    elites: float = Field(default=0.06, ge=0, le=1)
    sigma: float = Field(default=0.6, ge=0.001, le=100)
    decay: float = Field(default=0.97, ge=0, le=1)
    least_sigma: float = Field(default=0.3, ge=0, le=100)


class SightOptions(Options):
    sight: Literal["sensors", "world"] = "sensors"


class LeapsOptions(CemOptions, TargetOptions):
    pass


class HprlOptions(SightOptions, LatentOptions, TargetOptions):
    worlds: int = Field(default=24, ge=1, le=1_024)
    elites: float = Field(default=0.1, ge=0.001, le=1)
    imitation: int = Field(default=20, ge=0, le=1_000)
    parts: int = Field(default=5, ge=1, le=32)
    sigma: float = Field(default=0.7, ge=0.001, le=100)
    decay: float = Field(default=0.97, ge=0, le=1)
    least_sigma: float = Field(default=0.3, ge=0.001, le=100)
    discount: float = Field(default=1.0, ge=0, le=1)
    rate: float = Field(default=0.002, ge=0, le=1)
