state x in [1, 2]
step { x' = x/2 }
property arrives: eventually x <= 0  # expect refuted
