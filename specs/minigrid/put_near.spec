# Pick up the ball, and drop it next to the box.
# The episodes of MiniGrid-PutNear-6x6-N2-v1 that have this mission, with the rewards of LLM-GS.
use minigrid
# The package's default is 5*size, which LLM-GS ignores.
param max_steps = 10*size^2
require size >= 6

def is_ball_near_box() = ball_row > 0
  and box_row > 0
  and abs(ball_row - box_row) <= 1
  and abs(ball_col - box_col) <= 1

start {
  choose ball_row in 1..height - 2, ball_col in 1..width - 2
  choose box_row in 1..height - 2, box_col in 1..width - 2 where abs(box_row - ball_row) > 1
    or abs(box_col - ball_col) > 1
  choose row in 1..height - 2, col in 1..width - 2 where kind_at(row, col) == empty
  choose direction in 0..3, ball_index in 0..5, box_index in 0..5
  facing = to_direction(direction)
  ball_color = to_color(ball_index)
  box_color = to_color(box_index)
}

state has_dropped = false
before pickup { if is_object_at(ball_row, ball_col, front_row(), front_col()) { reward 0.5 } }
after pickup { fail when carried == box }
# A drop ends the episode, even if the cell in front is occupied.
before drop { has_dropped = carried == ball }
after drop { if is_ball_near_box() { reward 0.5 } }
done when has_dropped
solved when is_ball_near_box()
property in_time: eventually solved within max_steps steps
