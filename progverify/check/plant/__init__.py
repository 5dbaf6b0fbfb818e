"""Checks evidence about a controller and its plant, by SMT, reachability analysis and replay."""
