state level in [0, 1]
input inflow in [0.00001, 0.3]
action valve in [0, 1]
sensor level
step { level' = level + valve*inflow }
policy { valve = if level < 90 then 1 else 0.5 }
property fills: level <= 101 until level >= 100  # expect proved
property in_time: eventually level >= 100 within 30000000 steps  # expect proved
