# The invariant, total <= 2*small + 3*large, is neither a guard nor an equality.
state small: int = 0
state large: int = 0
state total: int = 0
state draining: bool = false
input choice: int in [0, 3]
step { draining' = draining or choice == 3
       small' = if draining then max(small - 1, 0) else if choice == 0 then small + 1 else small
       large' = if draining then max(large - 1, 0) else if choice == 1 then large + 1 else large
       total' = if draining then total - 2*min(small, 1) - 3*min(large, 1)
                else if choice == 0 then total + 2 else if choice == 1 then total + 3 else total - 1 }
property drains: always small > 0 or large > 0 or total <= 0  # expect proved
