"""Parsers, printers and immutable syntax trees."""
