# Synthesized for karel.snake, where it returns 1.
# It was given this spec, and --seed 0 --timeout 300 --option target=0.99
use karel.snake
policy "snake.karel"
