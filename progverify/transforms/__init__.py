"""Passes from syntax trees to syntax trees: holes, clamps, CNF and replay specs."""
