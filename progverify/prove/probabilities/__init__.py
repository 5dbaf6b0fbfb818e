"""Probabilities and expected returns: exact where the model is finite, and otherwise sampled."""
