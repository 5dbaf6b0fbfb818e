"""Decodes the output of `encoder` into dataclasses. Pydantic validates it by their annotations."""

import math
import re
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache, partial, reduce
from operator import or_
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from flint import fmpq
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    TypeAdapter,
    ValidationError,
    with_config,
)

from progverify.check.certificates.schema import RECORD_SCHEMAS, TAG_KEY
from progverify.domains.exact import ExactNumber

_STRICT_CONFIG = ConfigDict(strict=True, extra="forbid")


def decode_dataclass[Record](record_type: type[Record], data: object) -> Record:
    """Raises `ValueError` with the path of the first invalid field of `data`."""
    try:
        return _get_type_adapter(record_type).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as error:
        first_error = error.errors()[0]
        raise ValueError(
            f"at `{'.'.join(map(str, first_error['loc']))}`: {first_error['msg']}"
        ) from None


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With a duplicate key, a reader might see one claim while the checker verifies another."""
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("an object has a key twice")
    return result


@cache
def _get_type_adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(_build_json_type(annotation))


def _parse_float(value: object) -> object:
    if value in ("inf", "-inf"):
        return float(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError('a number must be finite, "inf" or "-inf"')
    return value


def _parse_rational(text: str) -> ExactNumber:
    if not re.fullmatch(r"-?[0-9]+(/[1-9][0-9]*)?", text):
        raise ValueError('a rational must have the form "-1/3"')
    return fmpq(text)


def _build_instance(record_type: type, data: dict[str, object]) -> object:
    return record_type(
        **{
            name: data[key]
            for key, name in RECORD_SCHEMAS[record_type].attributes.items()
            if key in data
        }
    )


def _build_json_type(annotation: Any) -> Any:
    """Return the pydantic type that validates the JSON of `annotation` and converts it back."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is float:
        return Annotated[float, BeforeValidator(_parse_float)]
    if annotation is Any:  # `ExactNumber` is an alias of `Any`, because flint is untyped.
        return Annotated[str, AfterValidator(_parse_rational)]
    if origin is tuple:
        return Annotated[origin[tuple(map(_build_json_type, arguments))], Strict(False)]
    if origin is Mapping:
        return dict.__class_getitem__(tuple(map(_build_json_type, arguments)))
    if origin is Union:
        union = reduce(or_, map(_build_json_type, arguments))
        is_tagged = all(map(is_dataclass, arguments))
        return Annotated[union, Field(discriminator=TAG_KEY)] if is_tagged else union
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return Annotated[annotation, Strict(False)]
    if isinstance(annotation, type) and is_dataclass(annotation):
        hints = get_type_hints(annotation)
        tag, attributes = RECORD_SCHEMAS[annotation]
        required = {field.name for field in fields(annotation) if field.default is MISSING}
        keys: dict[str, Any] = {TAG_KEY: Literal[tag]} if tag else {}
        for key, attribute in attributes.items():
            json_type = _build_json_type(hints[attribute])
            keys[key] = json_type if attribute in required else NotRequired[json_type]
        record = with_config(_STRICT_CONFIG)(TypedDict(annotation.__name__, keys))  # type: ignore[operator]
        return Annotated[record, AfterValidator(partial(_build_instance, annotation))]
    return annotation
