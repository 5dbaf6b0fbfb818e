# Random walls and markers, with no goal: the worlds that the program embedding is trained in.
use karel

start {
  choose row in 1..height - 2, col in 1..width - 2, way in 0..3
  facing = if way == 0 then north else if way == 1 then east else if way == 2 then south else west
  let cells = (height - 2)*(width - 2)
  choose walls in 0..floor(cells / 3), marked in 0..floor(cells*2 / 3) - 1
  choose walls cells r, c where not wall[r, c] and not is_at(r, c): wall[r, c] = true
  choose marked cells r, c where not wall[r, c]: markers[r, c] = 1
}
