"""Finite plants for the comparison with Storm."""

from random import Random

from gymnasium.envs.toy_text.frozen_lake import MAPS, FrozenLakeEnv

from progverify.fuzz.finite_law import sample_finite_case

# These sizes give each model over a million states, and the rover over 100 million.
LARGE_SIZES = {"rover": 1_700, "queues": 130, "field": 1_100}
HUGE_ROVER_SIZE = 15_500


def compute_best_moves(lake):
    """Return the greedy move of each cell, after value iteration with a discount of 0.99."""
    values = [0.0] * len(lake.P)
    for _ in range(500):
        move_values = [
            [
                sum(p * (reward + 0.99 * values[cell]) for p, cell, reward, _ in outcomes)
                for outcomes in moves.values()
            ]
            for moves in lake.P.values()
        ]
        values = list(map(max, move_values))
    return [row.index(max(row)) for row in move_values]


def build_frozen_lake(map_name):
    """Gymnasium's slippery FrozenLake, with a table of moves."""
    cells = "".join(MAPS[map_name])
    size = len(MAPS[map_name])
    moves = compute_best_moves(FrozenLakeEnv(map_name=map_name))
    table = " else ".join(f"if s == {cell} then {move}" for cell, move in enumerate(moves))
    holes = " or ".join(f"s == {index}" for index, cell in enumerate(cells) if cell == "H")
    return f"""
        state s: int = 0
        input slip: int in [-1, 1]
        action move: int in [0, 3]
        step {{
          let d = mod(move + slip, 4)
          let r = floor(s/{size})
          let c = mod(s, {size})
          s' = if d == 0 then {size}*r + max(c - 1, 0)
            else if d == 1 then {size}*min(r + 1, {size - 1}) + c
            else if d == 2 then {size}*r + min(c + 1, {size - 1}) else {size}*max(r - 1, 0) + c
        }}
        reward if s' == {len(cells) - 1} then 1 else 0
        done when {holes} or s == {len(cells) - 1}
        horizon {25 * size}
        policy {{ move = {table} else 0 }}
        query wins: probability (eventually s == {len(cells) - 1})
        query wins_soon: probability (eventually s == {len(cells) - 1} within 40 steps)
        query survives: probability (always not ({holes}) for 30 steps)
        query gain: expected return
    """


def build_random_plant(seed):
    case = sample_finite_case(Random(seed))
    hold, goal = case.conditions
    events = [
        case.claim,
        f"always {hold} for 12 steps",
        f"{hold} until {goal}",
        f"{goal} at step 5",
        f"always eventually {goal}",
        f"eventually always {hold}",
        f"always (on implies eventually {goal})",
        f"always (on implies eventually {hold} within 2 steps) for 6 steps",
    ]
    queries = [f"query q{index}: probability ({event})" for index, event in enumerate(events)]
    return "\n".join([case.plant, *queries, "query gain: expected return"])


def build_rover(battery):
    """An acyclic chain: a rover gambles on a faster gait when it is behind schedule."""
    return f"""
        state remaining: int = {battery * 7 // 10}
        state battery: int = {battery}
        input traction in [0, 1]
        action is_fast: bool
        policy {{ is_fast = 10*remaining > 7*battery + 50 }}
        step {{
          battery' = battery - (if is_fast then 2 else 1)
          remaining' = remaining - (if is_fast then (if traction < 0.45 then 3 else 0)
            else if traction < 0.7 then 1 else 0)
        }}
        done when battery <= 0 or remaining <= 0
        query q: probability (eventually remaining <= 0)
    """


def build_queues(capacity):
    """A step-bounded reward: three queues in series, two with one server."""
    return f"""
        state a: int = {capacity // 2}
        state b: int = {capacity // 2}
        state c: int = {capacity // 2}
        input arrives: bool
        input service in [0, 1]
        input breakdown: int in [0, 2]
        action queue: int in [0, 1]
        policy {{ queue = if a >= b then 0 else 1 }}
        step {{
          let first = if queue == 0 and a > 0 and service < 0.9 then 1 else 0
          let second = if queue == 1 and b > 0 and service < 0.9 then 1 else 0
          let third = if c > 0 and breakdown == 0 then 1 else 0
          a' = min(a - first + (if arrives then 1 else 0), {capacity})
          b' = min(b + first - second, {capacity})
          c' = min(c + second - third, {capacity})
        }}
        reward (a + b + c)/1024
        horizon 300
        query q: expected return
    """


def build_field(size):
    """One large strongly connected component: a robot crosses a slippery field with pits."""
    return f"""
        state x: int = 0
        state y: int = 0
        input slip in [0, 1]
        action goes_east: bool
        def is_pit(a, b) = mod(37*a + 101*b, 1999) == 1000
        policy {{ goes_east = x <= y }}
        step {{
          let ahead = if slip < 0.7 then 1 else if slip < 0.8 then -1 else 0
          let aside = if slip < 0.8 then 0 else if slip < 0.9 then 1 else -1
          x' = clip(x + (if goes_east then ahead else aside), 0, {size - 1})
          y' = clip(y + (if goes_east then aside else ahead), 0, {size - 1})
        }}
        done when is_pit(x, y) or x + y == {2 * size - 2}
        query q: probability (eventually x + y == {2 * size - 2})
    """


LARGE_MODELS = {"rover": build_rover, "queues": build_queues, "field": build_field}
