"""The compiled runner for controllers and plants."""
