"""Searches for polynomial invariants, ranking functions and recurrent sets."""
