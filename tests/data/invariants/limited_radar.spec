state gap in [60, 80]
state v in [15, 25]
state vl in [15, 25]
input al in [-6, 2]
sensor range = min(gap, 200); sensor v; sensor vl
action a in [-6, 2]
step { gap' = gap + 0.1*(vl - v)
       v' = clip(v + 0.1*a, 0, 30)
       vl' = clip(vl + 0.1*al, 0, 30) }
policy { a = if range < 8 + 0.5*v + (v*v - vl*vl)/12 then -6 else clip(0.5*(25 - v), -2, 1.5) }
property apart: always gap > 0  # expect proved
