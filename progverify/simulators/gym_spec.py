"""Generates the text of a spec from a Gymnasium environment's spaces."""

import math
import re
import warnings
from typing import Any, NoReturn

from progverify.errors import InputError, Position, Source
from progverify.typecheck.loading import GYM_PREFIX

# The input that is true once the episode is terminated or truncated.
END_INPUT = "over"
# An unbounded observation is assumed to be within the range of float32.
_FLOAT32_MAX = 3.4028234663852886e38
_MAX_SPACE_SIZE = 4_096


def make_environment(name: str, position: Position | None = None) -> Any:
    """Accepts only a registered id: for `module:id`, Gymnasium would import `module`."""
    if not re.fullmatch(r"[\w./-]+", identifier := name.removeprefix(GYM_PREFIX)):
        hint = "register it first, in Python, and give its id alone"
        raise InputError(f"`{identifier}` is not the id of an environment", position, hint)
    import gymnasium

    try:
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make(identifier, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {identifier}: {error}", position) from None


def _list_components(space: Any) -> list[Any]:
    """The `Discrete` and `Box` spaces that `space` consists of, in the order of its variables."""
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return [component for part in space.spaces for component in _list_components(part)]
    if isinstance(space, spaces.MultiDiscrete) and len(space.shape) == 1:
        return [space[index] for index in range(space.shape[0])]
    if isinstance(space, spaces.MultiBinary) and len(space.shape) == 1:
        return [spaces.Discrete(2)] * space.shape[0]
    return [space]


def list_variable_names(space: Any, prefix: str) -> list[str]:
    if space.shape == ():
        return [prefix]
    count = sum(math.prod(component.shape or ()) for component in _list_components(space))
    return [f"{prefix}{index}" for index in range(count)]


def _list_ranges(keyword: str, space: Any, position: Position | None) -> list[str]:
    """The text after each variable's name, for one of `_list_components`."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return [f": int in [{space.start}, {space.start + space.n - 1}]"]
    if not (
        isinstance(space, spaces.Box)
        and len(space.shape) == 1
        and space.shape[0] <= _MAX_SPACE_SIZE
    ):
        _reject_space(space, position)
    lows, highs = (
        bound.astype(float).clip(-_FLOAT32_MAX, _FLOAT32_MAX).tolist()
        for bound in (space.low, space.high)
    )
    if space.dtype.kind in "iub" and keyword == "action":
        return [
            f": int in [{int(low)}, {int(high)}]" for low, high in zip(lows, highs, strict=True)
        ]
    return [f" in [{low!r}, {high!r}]" for low, high in zip(lows, highs, strict=True)]


def _reject_space(space: Any, position: Position | None) -> NoReturn:
    hint = (
        "it must be Discrete; or a Box, MultiDiscrete or MultiBinary of one dimension and at most "
        f"{_MAX_SPACE_SIZE:,} values; or, for observations, a Tuple of those"
    )
    message = f"this environment has the space {type(space).__name__}{space.shape or ''}"
    raise InputError(message, position, hint)


def _format_declarations(
    keyword: str, space: Any, prefix: str, position: Position | None
) -> list[str]:
    is_composite_action = keyword == "action" and space.shape is None
    if is_composite_action or math.prod(space.shape or ()) > _MAX_SPACE_SIZE:
        _reject_space(space, position)
    ranges = [
        text
        for component in _list_components(space)
        for text in _list_ranges(keyword, component, position)
    ]
    names = list_variable_names(space, prefix)
    return [f"{keyword} {name}{text}" for name, text in zip(names, ranges, strict=True)]


def generate_spec_source(name: str, position: Position | None = None) -> Source:
    with make_environment(name, position) as environment:
        observation_space = environment.observation_space
        max_steps = environment.spec.max_episode_steps
        lines = [
            f'simulator "{name}"',
            *_format_declarations("input", observation_space, "obs", position),
        ]
        lines += [f"sensor {sensor}" for sensor in list_variable_names(observation_space, "obs")]
        lines += _format_declarations("action", environment.action_space, "act", position)
    lines += [f"input {END_INPUT}: bool", f"done when {END_INPUT}"]
    lines += ["reward 0", f"horizon {max_steps or 100_000}"]
    return Source(name, "\n".join([*lines, ""]))
