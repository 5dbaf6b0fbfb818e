# The guard is linear, but no invariant that bounds only linear guards proves the property.
state gap in [100, 120]
state v in [15, 25]
state vl in [0, 25]
input al in [-6, 2]
sensor range = min(gap, 200); sensor v
action a in [-5, 2]
step { gap' = gap + 0.1*(vl - v)
       v' = clip(v + 0.1*a, 0, 30)
       vl' = clip(vl + 0.1*al, 0, 30) }
policy { a = if range < 10 + 3.5*v then -5 else 2 }
property apart: always gap > 0  # expect proved
