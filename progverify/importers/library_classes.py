"""Identifies the library class of a model object, and rejects objects that alter its methods.

Samples cannot show that arbitrary code agrees with a model's parameters for every input.
"""

import inspect
from collections.abc import Collection

from progverify.errors import InputError

# Methods that take no part in a prediction.
_OVERRIDABLE_METHODS = {
    *("__init__", "__repr__", "__str__", "__annotate_func__", "extra_repr"),
    *("fit", "partial_fit", "score", "learn", "reset_parameters"),
}
_ATTRIBUTE_HOOKS = {"__getattr__", "__getattribute__"}


def find_library_class(model: object, package: str) -> type | None:
    """The most derived class of `model` that `package` defines."""
    classes = type(model).__mro__
    return next((cls for cls in classes if cls.__module__.partition(".")[0] == package), None)


def _find_override(model: object, base: type, traced_method: str | None) -> str | None:
    for cls in (cls for cls in type(model).__mro__ if cls not in base.__mro__):
        for name, value in vars(cls).items():
            is_method = callable(value) or inspect.ismethoddescriptor(value)
            # scikit-learn generates a `set_*_request` method in every subclass.
            if name in _OVERRIDABLE_METHODS or name == traced_method or name.endswith("_request"):
                continue
            if (is_method and hasattr(base, name)) or name in _ATTRIBUTE_HOOKS:
                return name
            if isinstance(value, property) and (hasattr(base, name) or name in vars(model)):
                return name
    methods = (name for name in vars(model) if inspect.isroutine(getattr(base, name, None)))
    return next(methods, None)


def identify_class(
    model: object,
    package: str,
    supported_names: Collection[str],
    hint: str | None = None,
    traced_method: str | None = None,
) -> str:
    """The name of the class in `package` that `model` behaves as: one of `supported_names`.

    A subclass may override `traced_method`, which the caller must then interpret.
    """
    base = find_library_class(model, package)
    if base is None or base.__name__ not in supported_names:
        hint = hint or f"the supported classes here are {', '.join(supported_names)}"
        raise InputError(f"`{type(model).__name__}` cannot be imported", hint=hint)
    if name := _find_override(model, base, traced_method):
        raise InputError(
            f"`{type(model).__name__}.{name}` is overridden, and only the library's own "
            "implementation can be imported",
            hint=hint or f"pass an unmodified {base.__name__}",
        )
    return base.__name__
