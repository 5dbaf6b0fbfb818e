state n: int = 0
state x: int = 0
state y: int = 1
state z: int = 6
step { n' = n + 1; x' = x + y; y' = y + z; z' = z + 6 }
property cube: always x == n^3  # expect proved
property nonnegative: always x >= n  # expect proved
