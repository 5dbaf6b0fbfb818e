# Synthesized for karel.maze, where it returns 1.
# It was given this spec, and --seed 0 --timeout 10
use karel.maze
property solves: eventually solved  # expect proved
policy "maze.karel"
