"""Proof methods that search for evidence about grid worlds."""
