"""Reads a torch module as a network."""

import numpy as np
import torch
from torch import nn

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.importers.network import Input, Network
from progverify.importers.torch_layers import has_own_forward, list_layers, reject_hooks
from progverify.importers.torch_tracing import trace_module


def read_torch_network(module: nn.Module, feature_count: int) -> Network:
    """`feature_count` is the size of the input if the module's layers do not determine it."""
    list_layers(module)  # An unsupported layer is reported before a missing `Linear`.
    reject_hooks(module)
    linear = next((child for child in module.modules() if isinstance(child, nn.Linear)), None)
    if linear is None:
        raise InputError("this module has no `Linear` layer")
    weight = linear.weight
    is_sequential = not any(map(has_own_forward, module.modules()))
    source = Input(weight.shape[-1] if is_sequential else feature_count)
    output, omits_softmax = trace_module(module, source)

    def predict_rows(rows: Array) -> list[np.ndarray]:
        batches = torch.tensor(rows[:, None], dtype=weight.dtype, device=weight.device)
        try:
            with torch.no_grad():
                return [module(batch).numpy(force=True) for batch in batches]
        except Exception as error:  # A user's `forward` may raise any type.
            message = f"the import cannot be checked, because the module fails: {error}"
            raise InputError(message) from None

    return Network(
        source,
        output,
        predict_rows,
        f"the module's output in {str(weight.dtype).removeprefix('torch.')}",
        torch.finfo(weight.dtype).eps,
        omits_softmax=omits_softmax,
    )
