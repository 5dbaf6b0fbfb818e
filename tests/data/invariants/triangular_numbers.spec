param n in 0..
state i: int = 0
state total: int = 0
step { i' = i + 1; total' = total + i' }
done when i >= n
property closed_form: always i < n or 2*total == n*(n + 1)  # expect proved
property ends: terminates  # expect proved
property wrong_form: always i < n or 2*total == n*n  # expect refuted
