"""Checks polynomial invariants, ranking functions and recurrent sets, in exact arithmetic."""
