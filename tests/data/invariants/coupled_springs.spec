state x in [-1, 1]
state y in [-1, 1]
state u = 0
state v = 0
step { u' = u + 0.1*(y - 2*x); v' = v + 0.1*(x - 3*y); x' = x + 0.1*u'; y' = y + 0.1*v' }
property bounded: always abs(x) <= 3  # expect proved
