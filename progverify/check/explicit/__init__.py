"""Explicit-state model checking, for grid worlds and finite plants alike.

Each family compiles its closed loop to bytecode. `exploration` runs that on every reachable state
and returns a `StateGraph`, and the other modules analyze the graph.
"""
