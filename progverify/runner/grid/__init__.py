"""The compiled runner for grid worlds. Programs, machines, maps and params are data to it."""
