"""`synthesize --shield`: wraps a controller in a band round a feedback that is proved safe."""
