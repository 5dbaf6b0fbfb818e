"""Runs the TORCS physics engine headless, through its shared libraries."""
