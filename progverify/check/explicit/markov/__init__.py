"""Verified probabilities and expected returns of a `StateGraph`, read as a Markov chain.

`analysis` is the entry point. `linear_solver` and `multigrid` are heuristics: no bound depends on
their accuracy, because `residuals` verifies every vector that they return.
"""
