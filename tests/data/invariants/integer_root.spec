param n in 0..
state root: int = 0
state square: int = 1
state odd: int = 1
step { root' = root + 1; odd' = odd + 2; square' = square + odd' }
done when square > n
property lower: always root*root <= n  # expect proved
property ends: terminates  # expect proved
