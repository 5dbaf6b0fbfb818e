"""Synthesis methods that train neural networks. No other package imports torch."""
