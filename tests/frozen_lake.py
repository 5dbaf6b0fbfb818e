"""The dynamics of Gymnasium's slippery FrozenLake-v1, as a plant with no policy."""

FROZEN_LAKE_PLANT = """
state s: int = 0
input slip: int in [-1, 1]
action act: int in [0, 3]
def hole(x) = x == 5 or x == 7 or x == 11 or x == 12
step {
  let d = mod(act + slip, 4)
  let r = floor(s/4)
  let c = mod(s, 4)
  s' = if d == 0 then 4*r + max(c - 1, 0) else if d == 1 then 4*min(r + 1, 3) + c
    else if d == 2 then 4*r + min(c + 1, 3) else 4*max(r - 1, 0) + c
}
reward if s' == 15 then 1 else 0
done when hole(s) or s == 15
horizon 100
"""
