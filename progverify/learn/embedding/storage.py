"""Embeddings and checkpoints as safetensors files, which contain no executable code."""

from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from progverify.errors import InputError
from progverify.files import read_bytes, write_atomically
from progverify.learn.embedding.network import Autoencoder, NetworkShape
from progverify.learn.global_state import seed_global_rngs

BUNDLED_EMBEDDING_PATH = Path(__file__).with_name("karel.safetensors")
# The widest network with its optimizer state takes a quarter of this limit.
_MAX_BYTES = 2**31
_METADATA_KEY, _NETWORK_PREFIX = "progverify.embedding", "network."


class EmbeddingMetadata(BaseModel):
    """The JSON metadata that is stored in an embedding file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    shape: NetworkShape
    # Every input of the training run, and the number of steps completed.
    recipe: dict[str, int | float | str]
    steps: int
    fidelity: dict[str, float] = {}


def save_checkpoint(
    path: Path, metadata: EmbeddingMetadata, network: Autoencoder, extra_tensors: dict[str, Tensor]
) -> None:
    metadata_bytes = torch.tensor(list(metadata.model_dump_json().encode()), dtype=torch.uint8)
    tensors = {
        _NETWORK_PREFIX + name: tensor for name, tensor in network.state_dict().items()
    } | extra_tensors
    copies = {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies | {_METADATA_KEY: metadata_bytes}))


def load_checkpoint(path: Path) -> tuple[EmbeddingMetadata, Autoencoder, dict[str, Tensor]]:
    """Return the metadata, the network and the remaining tensors."""
    try:
        tensors = safetensors.torch.load(read_bytes(path, limit=_MAX_BYTES))
        metadata = EmbeddingMetadata.model_validate_json(
            tensors.pop(_METADATA_KEY).numpy().tobytes()
        )
        with seed_global_rngs(0):
            network = Autoencoder(metadata.shape)
        names = [name for name in tensors if name.startswith(_NETWORK_PREFIX)]
        network.load_state_dict(
            {name.removeprefix(_NETWORK_PREFIX): tensors.pop(name) for name in names}
        )
    except safetensors.SafetensorError, KeyError, TypeError:
        hint = "`progverify embed` writes one"
        raise InputError(f"{path} is not an embedding, or is truncated", hint=hint) from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "its metadata"
        raise InputError(
            f"this release cannot read {path}: {location}: {first_error['msg']}"
        ) from None
    except RuntimeError:
        raise InputError(f"the weights in {path} do not match the shape in its metadata") from None
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise InputError(f"some weights in {path} are not finite")
    return metadata, network, tensors
