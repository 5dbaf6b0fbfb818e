# Reach the far corner through the one gap in a column of lava.
# MiniGrid-LavaGapS6-v0, with the rewards of LLM-GS.
use minigrid
param barrier = lava
require size >= 5

start {
  goal_row = height - 2
  goal_col = width - 2
  choose gap_row in 1..height - 2, gap_col in 2..width - 3
  barrier_col = gap_col
}
property in_time: eventually solved within max_steps steps
