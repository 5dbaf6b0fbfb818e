"""The only package that starts, limits and terminates processes."""
