"""Proof certificates: self-contained JSON files, their encoding and their validation."""
