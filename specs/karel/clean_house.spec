# Pick up the markers that lie along the walls of a flat.
# From LEAPS (Trivedi et al., 2021), with the rules of Carvalho, Tjhia and Lelis (2024).
use karel
map ["######################",
     "#..##########v#......#",
     "#..#........1.#####.##",
     "##.#................##",
     "##........#.........##",
     "###.#.###.#..###.#.###",
     "#...#...#....#...#..##",
     "#...#...#....#...#...#",
     "#...#...#....#...##..#",
     "#...#...##..##...##.##",
     "#...#...##..##...#..##",
     "#...#...##..##...#..##",
     "#...#...##..##...#..##",
     "######################"]

def by_a_wall(r, c) = not wall[r, c]
  and (wall[r - 1, c] or wall[r + 1, c] or wall[r, c - 1] or wall[r, c + 1])
def is_spared(r, c) = r == 1 and c == 13
  or r == 2 and c == 12
  or (r == 3 or r == 6) and c == 10
  or (r == 4 or r == 5) and c == 11

start { choose 10 cells r, c where by_a_wall(r, c) and not is_spared(r, c): markers[r, c] = 1 }
before pickMarker { if markersPresent { reward 1 / 11 } }
before putMarker { fail when true }
solved when all(r, c: markers[r, c] == 0)
