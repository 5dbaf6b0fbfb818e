"""Laws that compare the reachability engine with exact rationals and Arb.

They call the kernel that proofs call. A `TapeCase` applies a few operations to an arbitrary
zonotope, and a `PlantCase` is a closed loop.
"""
