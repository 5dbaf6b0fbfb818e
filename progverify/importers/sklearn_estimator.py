"""A scikit-learn estimator with the scalers that precede it, and its predictions."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from progverify.errors import InputError
from progverify.importers.network import Input, Vector


def _disable_threads(model: Any) -> Any:
    """A shallow copy of `model`. With threads, a forest sums its trees in an arbitrary order."""
    model = copy.copy(model)
    if hasattr(model, "steps"):
        model.steps = [(name, _disable_threads(step)) for name, step in model.steps]
    elif hasattr(model, "n_jobs"):
        model.n_jobs = 1
    return model


@dataclass(frozen=True)
class FittedEstimator:
    """`model` is `estimator`, or a pipeline that ends in it and maps `input` to `features`.

    `estimator` behaves as scikit-learn's class `class_name`.
    """

    model: Any
    estimator: Any
    class_name: str
    input: Input
    features: Vector
    input_names: list[str] | None

    @property
    def reference(self) -> str:
        return f"`{type(self.model).__name__}.predict`"

    def predict_rows(self, rows: np.ndarray) -> np.ndarray:
        """The outputs for each of `rows`, as a matrix."""
        try:
            # scikit-learn warns that an array lacks the feature names of the training data.
            with warnings.catch_warnings(action="ignore"):
                outputs = _disable_threads(self.model).predict(rows.copy())
            return np.reshape(outputs, (len(rows), -1))
        except (ValueError, TypeError, AttributeError) as error:
            message = f"the import cannot be checked, because {self.reference} fails: {error}"
            raise InputError(message) from None
