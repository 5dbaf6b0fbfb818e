"""Exports a finite closed loop as a discrete-time Markov chain in the PRISM language."""


class UntranslatableError(Exception):
    """A plant cannot be written as PRISM expressions that have exactly the same values."""
