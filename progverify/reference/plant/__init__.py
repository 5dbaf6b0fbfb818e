"""The reference semantics of plants and controllers."""
