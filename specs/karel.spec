# Karel the robot in an empty room: the actions and perceptions that every task builds on.
param height = 8
param width = 8
param capacity = 10  # markers that a cell can hold
param crashes = false  # whether a blocked move, an empty pick or a full put fails the run
param budget = 10000  # calls in a scored episode

def on_border(r, c) = r == 0 or c == 0 or r == height - 1 or c == width - 1
grid wall[r, c] = on_border(r, c) outside true
grid markers[r, c] = 0

state row = 1
state col = 1
state facing: {north, east, south, west} = east
state bumped = false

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
def is_at(r, c) = row == r and col == c

perception frontIsClear = not wall[row + row_step(facing), col + col_step(facing)]
perception leftIsClear = not wall[row - col_step(facing), col + row_step(facing)]
perception rightIsClear = not wall[row + col_step(facing), col - row_step(facing)]
perception markersPresent = markers[row, col] > 0
perception noMarkersPresent = not markersPresent

before action { bumped = false }

action move {
  if frontIsClear {
    row = row + row_step(facing)
    col = col + col_step(facing)
  }
  else {
    facing = left_of(left_of(facing))
    bumped = true
    fail when crashes
  }
}
action turnLeft { facing = left_of(facing) }
action turnRight { facing = right_of(facing) }
action pickMarker {
  if markersPresent { markers[row, col] = markers[row, col] - 1 }
  else { fail when crashes }
}
action putMarker {
  if markers[row, col] < capacity { markers[row, col] = markers[row, col] + 1 }
  else { fail when crashes }
}
