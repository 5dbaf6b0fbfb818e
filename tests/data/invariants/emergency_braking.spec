# A follower brakes when the gap is less than the difference of the stopping distances.
state gap in [60, 80]
state v in [15, 25]
state vl in [15, 25]
input al in [-6, 2]
sensor gap; sensor v; sensor vl
action a in [-6, 2]
step { gap' = gap + 0.1*(vl - v)
       v' = clip(v + 0.1*a, 0, 30)
       vl' = clip(vl + 0.1*al, 0, 30) }
policy { a = if gap < 8 + 0.5*v + (v*v - vl*vl)/12 then -6 else clip(0.5*(25 - v), -2, 1.5) }
property apart: always gap > 0 for 100 steps  # expect proved
# The leader can pull away until the reading of `gap` overflows.
property apart_for_ever: always gap > 0  # expect unknown
property far_apart: always gap > 9 for 1000 steps  # expect refuted
