"""A record as one line of strict JSON."""

import json
import math
from typing import Any


def format_json_line(record: dict[str, Any]) -> str:
    return json.dumps(_replace_non_finite(record), allow_nan=False)


def _replace_non_finite(value: Any) -> Any:
    """JSON has no infinity, so a number too large for float64 is null."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
