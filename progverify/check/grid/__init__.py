"""Checks evidence about grid worlds, by explicit-state and abstract model checking."""
