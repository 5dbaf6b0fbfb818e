param n in 1..
state k: int = n
step { k' = k - 2 }
done when k == 0
property ends: terminates  # expect refuted
