"""Strategies and laws for Karel programs, machines and grid worlds."""

from progverify.fuzz.karel.laws import interpreter_law, laws
from progverify.fuzz.karel.oracle import WorldCase
from progverify.fuzz.karel.strategies import cases, claims, machines, maps, programs, tasks, worlds

__all__ = [
    "WorldCase",
    "cases",
    "claims",
    "interpreter_law",
    "laws",
    "machines",
    "maps",
    "programs",
    "tasks",
    "worlds",
]
