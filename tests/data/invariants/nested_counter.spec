param n in 1..
param m in 1..
state i: int = 0
state j: int = 0
step { i' = if j >= m then i + 1 else i; j' = if j >= m then 0 else j + 1 }
property finishes: eventually i >= n  # expect proved
property wraps: always eventually j == 0  # expect proved
property returns: always eventually i == 0  # expect refuted
