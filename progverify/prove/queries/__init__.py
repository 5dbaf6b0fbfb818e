"""Answers queries by deciding a sequence of ordinary properties. It adds nothing to trust."""
