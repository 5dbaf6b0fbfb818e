"""The base of the models that validate `--option`. Each method declares its own in `options.py`.

These modules import neither torch nor numba, so that a bad option is reported at once.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from progverify.errors import InputError, suggest_name

if TYPE_CHECKING:
    from progverify.syntax.parser import PolicyTree


class Options(BaseModel):
    """A numeric field has the bounds `ge` and `le`, and a `Literal` field lists lowercase words.

    Any other field has a validator that raises `InputError`. Defaults are not validated.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def parse_values(cls, values: Mapping[str, object] | None) -> Self:
        """Names are case-insensitive. Raises `InputError` for the first invalid entry."""
        validated_values: dict[str, Any] = {}
        for name, value in (values or {}).items():
            if (field_name := name.lower()) not in cls.model_fields:
                hint = suggest_name(name, cls.model_fields)
                raise InputError(f"there is no option `{name}` here", hint=hint)
            try:
                options = cls.model_validate({field_name: value})
            except ValidationError:
                raise _create_value_error(name, value, cls.model_fields[field_name]) from None
            validated_values[field_name] = getattr(options, field_name)
        return cls.model_construct(**validated_values)

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_value(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is Literal:
            return str(value).strip().lower()
        if annotation not in (int, float):
            return value
        try:
            return float(value.replace("−", "-") if isinstance(value, str) else value)
        except (TypeError, OverflowError) as error:
            # pydantic reports only a ValueError as a validation error.
            raise ValueError(error) from error

    def get_inputs(self) -> list[object]:
        """The policies and paths among the values, which the output must not overwrite."""
        return []

    def create_initial_tree(self) -> PolicyTree | None:
        """The initial policy, if the values determine one."""
        return None


def _create_value_error(name: str, value: object, field: FieldInfo) -> InputError:
    if get_origin(field.annotation) is Literal:
        hint = f"it is one of {', '.join(get_args(field.annotation))}"
        return InputError(f"the option `{name}` cannot be `{value}`", hint=hint)
    minimum = next(constraint.ge for constraint in field.metadata if hasattr(constraint, "ge"))
    maximum = next(constraint.le for constraint in field.metadata if hasattr(constraint, "le"))
    expected = "an integer" if field.annotation is int else "a number"
    if math.isfinite(maximum):
        expected += f" from {minimum:,} to {maximum:,}"
    return InputError(f"the option `{name}` must be {expected}, not `{value}`")


class TargetOptions(Options):
    """The search stops once a proved policy has a mean return of `target`."""

    target: float = Field(default=math.inf, ge=-math.inf, le=math.inf)


class IslandOptions(TargetOptions):
    islands: int = Field(default=8, ge=2, le=1_024)
