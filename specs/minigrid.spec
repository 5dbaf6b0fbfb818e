# An empty MiniGrid room: the objects, actions and perceptions that every MiniGrid task builds on.
# The dynamics are those of the minigrid package, and the vocabulary is that of LLM-GS (ICLR 2025).
param size = 6
param height = size
param width = size
param max_steps = 4*size^2  # the step at which the package truncates an episode
param budget = 1000  # calls in a scored episode
param goal_reward = 1

def on_border(r, c) = r == 0 or c == 0 or r == height - 1 or c == width - 1
grid walls[r, c] = on_border(r, c) outside true

state row = 1
state col = 1
state facing: {north, east, south, west} = east
state carried: {empty, wall, lava, goal, door, key, ball, box} = empty

# Objects are states rather than cells of a grid, so that their positions can stay symbolic in a
# proof for every size. An object whose row is 0 is absent or carried.
state goal_row = 0
state goal_col = 0
state key_row = 0
state key_col = 0
state ball_row = 0
state ball_col = 0
state ball_color: {red, green, blue, purple, yellow, grey} = blue
state box_row = 0
state box_col = 0
state box_color: {red, green, blue, purple, yellow, grey} = blue

# The key has the color of the first door. The second door is blue, and is never locked.
state door_row = 0
state door_col = 0
state door_color: {red, green, blue, purple, yellow, grey} = yellow
state door_state: {open, closed, locked} = closed
state blue_door_row = 0
state blue_door_col = 0
state blue_door_state: {open, closed, locked} = closed

# A barrier fills a row or a column, unless that is 0. A gap or a door interrupts it.
param barrier: {empty, wall, lava, goal, door, key, ball, box} = wall
state barrier_row = 0
state barrier_col = 0
state second_barrier_col = 0
state gap_row = 0
state gap_col = 0

def is_object_at(object_row, object_col, r, c) = object_row > 0
  and c == object_col
  and r == object_row
def is_blue_door_at(r, c) = is_object_at(blue_door_row, blue_door_col, r, c)
def is_barrier_at(r, c) = (barrier_row > 0 and r == barrier_row
    or barrier_col > 0 and c == barrier_col
    or second_barrier_col > 0 and c == second_barrier_col)
  and not is_object_at(gap_row, gap_col, r, c)
def kind_at(r, c) =
  if is_object_at(door_row, door_col, r, c) or is_blue_door_at(r, c) then door
  else if walls[r, c] then wall
  else if is_barrier_at(r, c) then barrier
  else if is_object_at(goal_row, goal_col, r, c) then goal
  else if is_object_at(key_row, key_col, r, c) then key
  else if is_object_at(ball_row, ball_col, r, c) then ball
  else if is_object_at(box_row, box_col, r, c) then box
  else empty
def color_of(kind) =
  if kind == door or kind == key then door_color
  else if kind == ball then ball_color
  else if kind == box then box_color
  else if kind == lava then red
  else if kind == goal then green
  else grey
def color_at(r, c) = if is_blue_door_at(r, c) then blue else color_of(kind_at(r, c))
def door_state_at(r, c) = if is_blue_door_at(r, c) then blue_door_state else door_state
def is_passable(kind, r, c) = kind == empty
  or kind == lava
  or kind == goal
  or kind == door and door_state_at(r, c) == open
def is_clear(r, c) = is_passable(kind_at(r, c), r, c)

layer object[r, c] = [color_at(r, c), kind_at(r, c)]
layer door[r, c] = [door_state_at(r, c), color_at(r, c), kind_at(r, c) == door]

# These convert the result of a `choose`.
def to_direction(index) =
  if index == 0 then east
  else if index == 1 then south
  else if index == 2 then west
  else north
def to_color(index) =
  if index == 0 then red
  else if index == 1 then green
  else if index == 2 then blue
  else if index == 3 then purple
  else if index == 4 then yellow
  else grey

def row_step(way) = if way == south then 1 else if way == north then -1 else 0
def col_step(way) = if way == east then 1 else if way == west then -1 else 0
def left_of(way) =
  if way == north then west
  else if way == west then south
  else if way == south then east
  else north
def right_of(way) =
  if way == north then east
  else if way == east then south
  else if way == south then west
  else north
def front_row() = row + row_step(facing)
def front_col() = col + col_step(facing)
def front_kind() = kind_at(front_row(), front_col())
def is_left_clear() = is_clear(row - col_step(facing), col + row_step(facing))
def is_right_clear() = is_clear(row + col_step(facing), col - row_step(facing))

perception front_is_clear = is_clear(front_row(), front_col())
perception is_carrying_object = carried != empty
perception front_object_type(kind: {lava, door, ball, box}) = front_kind() == kind
perception front_object_color(color: {red, blue}) = color_at(front_row(), front_col()) == color

action left { facing = left_of(facing) }
action right { facing = right_of(facing) }
action forward {
  let kind = front_kind()
  if is_passable(kind, front_row(), front_col()) {
    row = front_row()
    col = front_col()
  }
  fail when kind == lava
  if kind == goal { reward goal_reward }
}
action pickup {
  let kind = front_kind()
  if carried == empty {
    if kind == key {
      carried = key
      key_row = 0
      key_col = 0
    }
    else if kind == ball {
      carried = ball
      ball_row = 0
      ball_col = 0
    }
    else if kind == box {
      carried = box
      box_row = 0
      box_col = 0
    }
  }
}
action drop {
  if carried != empty and front_kind() == empty {
    if carried == key {
      key_row = front_row()
      key_col = front_col()
    }
    else if carried == ball {
      ball_row = front_row()
      ball_col = front_col()
    }
    else {
      box_row = front_row()
      box_col = front_col()
    }
    carried = empty
  }
}
action toggle {
  let kind = front_kind()
  if is_blue_door_at(front_row(), front_col()) {
    blue_door_state = if blue_door_state == open then closed else open
  }
  else if kind == door {
    if door_state == open { door_state = closed }
    else if door_state == closed or carried == key { door_state = open }
  }
  # Opening a box replaces it with its contents, and every box is empty.
  else if kind == box {
    box_row = 0
    box_col = 0
  }
}
solved when is_object_at(goal_row, goal_col, row, col)
