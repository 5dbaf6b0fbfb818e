"""Connects a grid world's perceptions and actions to an environment of the `minigrid` package.

Perceptions are computed from the agent's own observation, and never from the environment's state.
"""

from collections.abc import Callable, Mapping
from typing import Any

from progverify.errors import InputError, suggest_name
from progverify.simulators.gym_spec import make_environment
from progverify.syntax.karel.nodes import join_perception_name
from progverify.syntax.typed_world import GridWorld

# A predicate on the `image` of an observation.
type _Perception = Callable[[Any], bool]

# The channels of an image. Its indices are the column, the row and the channel.
_KIND, _COLOR, _STATE = range(3)


def make_minigrid_environment(identifier: str) -> Any:
    import minigrid  # noqa: F401  # The import registers the package's environments.

    return make_environment(identifier)


def _build_perceptions(view_size: int) -> dict[str, _Perception]:
    """Return every perception that the bridge implements, by name."""
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

    # The agent is in the middle of the last row and faces up. Its cell shows what it carries.
    column, row = view_size // 2, view_size - 1
    front = column, row - 1
    empty, door = OBJECT_TO_IDX["empty"], OBJECT_TO_IDX["door"]
    clear_kinds = {OBJECT_TO_IDX[kind] for kind in ("empty", "floor", "goal", "lava")}

    def build_clearance_test(position: tuple[int, int]) -> _Perception:
        return lambda image: (
            image[position][_KIND] in clear_kinds
            or (image[position][_KIND] == door and image[position][_STATE] == STATE_TO_IDX["open"])
        )

    def build_kind_test(kind: int) -> _Perception:
        return lambda image: image[front][_KIND] == kind

    def build_color_test(color: int) -> _Perception:
        return lambda image: image[front][_KIND] != empty and image[front][_COLOR] == color

    return {
        "front_is_clear": build_clearance_test(front),
        "left_is_clear": build_clearance_test((column - 1, row)),
        "right_is_clear": build_clearance_test((column + 1, row)),
        "is_carrying_object": lambda image: image[column, row, _KIND] != empty,
        **{
            join_perception_name("front_object_type", name): build_kind_test(kind)
            for name, kind in OBJECT_TO_IDX.items()
        },
        **{
            join_perception_name("front_object_color", name): build_color_test(color)
            for name, color in COLOR_TO_IDX.items()
        },
    }


def _validate_environment(environment: Any) -> None:
    from minigrid.minigrid_env import MiniGridEnv

    base = getattr(environment, "unwrapped", environment)
    if not isinstance(base, MiniGridEnv):
        raise InputError(
            f"{type(base).__name__} is not a MiniGrid environment",
            hint="pass an id such as MiniGrid-DoorKey-8x8-v0, or a `MiniGridEnv`",
        )
    if (
        environment.observation_space is not base.observation_space
        or environment.action_space is not base.action_space
    ):
        raise InputError("a wrapper of this environment changes its observations or its actions")


class MiniGridBridge:
    """Raises `InputError` if `world` has an action or a sensor that MiniGrid does not have."""

    def __init__(self, world: GridWorld, environment: Any) -> None:
        _validate_environment(environment)
        base = environment.unwrapped
        self.action_indices = {action.name: int(action) for action in base.actions}
        for name in world.actions:
            if name not in self.action_indices:
                names = ", ".join(self.action_indices)
                raise InputError(f"MiniGrid has no action `{name}`", hint=f"it has {names}")
        perceptions = _build_perceptions(base.agent_view_size)
        symbols = [sensor.symbol for sensor in world.sensors]
        for symbol in symbols:
            if symbol.name not in perceptions:
                hint = suggest_name(symbol.name, perceptions)
                raise InputError(
                    f"MiniGrid has no perception `{symbol.name}`", symbol.position, hint
                )
        self._perceptions = {symbol.name: perceptions[symbol.name] for symbol in symbols}

    def compute_readings(self, observation: Mapping[str, Any]) -> dict[str, bool]:
        """Return the value of each of the world's perceptions, by name."""
        image = observation["image"]
        return {name: bool(perception(image)) for name, perception in self._perceptions.items()}
