"""Grid worlds as generated source code, and their policies as control-flow graphs."""
