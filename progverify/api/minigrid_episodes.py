"""Scores a policy in an environment of the `minigrid` package."""

import re
import statistics
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from progverify.api import arguments
from progverify.api.run import DEFAULT_EPISODE_COUNT
from progverify.errors import InputError
from progverify.loading import Params, PolicyLike, SpecLike, as_grid_spec, require_policy
from progverify.results import Score
from progverify.simulators.minigrid_bridge import MiniGridBridge, make_minigrid_environment
from progverify.typecheck.grid.problems import check_grid_world

if TYPE_CHECKING:
    from progverify.adapters.environment import Agent

# The maximum number of consecutive episodes that `mission` may reject.
_MAX_SKIPPED_EPISODES = 10_000


def run_minigrid(
    spec: SpecLike,
    policy: PolicyLike | None = None,
    *,
    environment: Any,
    params: Params | None = None,
    episodes: int = DEFAULT_EPISODE_COUNT,
    horizon: int | None = None,
    mission: str | None = None,
    seed: int = 0,
) -> Score:
    """Run a program or a machine in the `minigrid` package, and return its `Score`.

    The spec supplies only the names of the actions and perceptions. The worlds, the rewards and the
    step limit are the environment's. An episode is solved if it terminates with a positive reward.
    This needs the extra `minigrid`.

    - `environment`: a registered id such as `MiniGrid-DoorKey-8x8-v0`, or a `MiniGridEnv`.
    - `horizon`: overrides the environment's `max_steps`.
    - `mission`: a regular expression. Episodes whose mission does not contain a match are skipped.
    - `seed`: seeds the environment, and a machine's probabilistic transitions.
    """
    arguments.require_extra("minigrid")
    episodes = arguments.validate_integer("episodes", episodes, 1)
    seed = arguments.validate_integer("seed", seed)
    horizon = None if horizon is None else arguments.validate_integer("horizon", horizon, 1)
    mission_pattern = _compile_mission_pattern(mission)
    spec = as_grid_spec(spec, params, "use a `minigrid` spec")
    policy = require_policy(spec, policy)
    from progverify.adapters.environment import Agent

    agent = Agent(spec, policy, seed)
    with ExitStack() as cleanup:
        if isinstance(environment, str):
            environment = cleanup.enter_context(make_minigrid_environment(environment))
        bridge = MiniGridBridge(check_grid_world(spec).world, environment)
        if horizon is not None:
            base = environment.unwrapped
            cleanup.callback(setattr, base, "max_steps", base.max_steps)
            base.max_steps = horizon
        start_time = time.monotonic()
        environment.reset(seed=seed)
        outcomes = [
            _run_episode(environment, bridge, agent, mission_pattern) for _ in range(episodes)
        ]
    returns, step_counts, solved_flags = zip(*outcomes, strict=True)
    return Score(
        spec=spec.name,
        policy=policy.name,
        episodes=episodes,
        mean_return=statistics.fmean(returns),
        std_return=statistics.pstdev(returns),
        mean_steps=statistics.fmean(step_counts),
        seconds=round(time.monotonic() - start_time, 4),
        solved_rate=statistics.fmean(solved_flags),
    )


def _compile_mission_pattern(mission: object) -> re.Pattern[str]:
    if not isinstance(mission, str | None):
        raise InputError(f"mission must be a regular expression, not {mission!r}")
    try:
        return re.compile(mission or "")
    except re.PatternError as error:
        raise InputError(f"mission `{mission}` is not a regular expression: {error}") from None


def _reset_until_match(environment: Any, mission_pattern: re.Pattern[str]) -> Any:
    """Return the first observation of the next episode whose mission matches."""
    for _ in range(_MAX_SKIPPED_EPISODES):
        observation, _ = environment.reset()
        if mission_pattern.search(observation["mission"]):
            return observation
    raise InputError(
        f"no mission of {_MAX_SKIPPED_EPISODES:,} episodes matches `{mission_pattern.pattern}`",
        hint=f"the last was `{observation['mission']}`",
    )


def _run_episode(
    environment: Any, bridge: MiniGridBridge, agent: Agent, mission_pattern: re.Pattern[str]
) -> tuple[float, int, bool]:
    """Return the total reward, the step count and whether the episode was solved."""
    observation = _reset_until_match(environment, mission_pattern)
    agent.reset()
    total_reward, step_count = 0.0, 0
    while (actions := agent(bridge.compute_readings(observation))) is not None:
        observation, reward, terminated, truncated, _ = environment.step(
            bridge.action_indices[actions["action"]]
        )
        total_reward, step_count = total_reward + float(reward), step_count + 1
        if terminated or truncated:
            return total_reward, step_count, bool(terminated and reward > 0)
    return total_reward, step_count, False
