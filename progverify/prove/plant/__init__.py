"""Proof methods that search for evidence about a controller and its plant."""
