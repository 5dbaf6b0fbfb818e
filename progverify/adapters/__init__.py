"""Adapts specs to Gymnasium environments, and policies to callables."""
