"""Builds a typed problem: resolves `use` and names, and checks types, ranges and limits."""
