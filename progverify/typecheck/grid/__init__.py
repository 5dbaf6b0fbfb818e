"""Type-checks grid worlds, and the Karel programs and machines that run in them."""
