state s in [0.9, 0.99]
state i = 1 - s
state r = 0
action rate in [0.1, 0.5]
flow 1 { der(s) = -rate*s*i; der(i) = rate*s*i - 0.1*i; der(r) = 0.1*i }
policy { rate = if i > 0.1 then 0.1 else 0.5 }
property fractions: always 0 <= i <= 1 and s + i + r == 1  # expect proved
