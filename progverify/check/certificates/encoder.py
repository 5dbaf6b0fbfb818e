"""Encodes dataclasses as strict JSON, losslessly."""

import json
import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

from flint import fmpq

from progverify.check.certificates.schema import RECORD_SCHEMAS, TAG_KEY


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON data. Infinities and rationals become strings."""
    if is_dataclass(value):
        tag, attributes = RECORD_SCHEMAS[type(value)]
        items = {
            key: to_json_value(getattr(value, attribute)) for key, attribute in attributes.items()
        }
        return {TAG_KEY: tag} | items if tag else items
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json_value(item) for item in value]
    if isinstance(value, fmpq) or (isinstance(value, float) and math.isinf(value)):
        return str(value)
    # Evidence from a search may contain numpy scalars.
    return value.item() if hasattr(value, "item") else value


def format_json(data: object, indent: str = "") -> str:
    """Format `data` with one line per field, and one line for a list of numbers or of lists."""
    inner_indent = indent + "  "
    if isinstance(data, dict) and data:
        lines = [
            f"{inner_indent}{json.dumps(key)}: {format_json(item, inner_indent)}"
            for key, item in data.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(data, list) and data and all(isinstance(item, dict | str) for item in data):
        return (
            "[\n"
            + ",\n".join(inner_indent + format_json(item, inner_indent) for item in data)
            + f"\n{indent}]"
        )
    return json.dumps(data, allow_nan=False)
