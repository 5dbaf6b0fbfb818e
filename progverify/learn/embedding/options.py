"""The options of training an embedding."""

from pydantic import Field

from progverify.synth.options import Options


class TrainingOptions(Options):
    programs: int = Field(default=200_000, ge=8, le=10_000_000)
    tokens: int = Field(default=45, ge=8, le=256)
    dimensions: int = Field(default=64, ge=2, le=1_024)
    width: int = Field(default=128, ge=8, le=2_048)
    steps: int = Field(default=16_000, ge=1, le=10**9)
    batch: int = Field(default=128, ge=1, le=65_536)
    rate: float = Field(default=0.004, ge=0, le=1)
    beta: float = Field(default=0.05, ge=0, le=1_000)
    reconstruction: float = Field(default=1.0, ge=0, le=1_000)
    program_behaviour: float = Field(default=1.0, ge=0, le=1_000)
    latent_behaviour: float = Field(default=1.0, ge=0, le=1_000)
