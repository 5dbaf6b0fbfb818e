# A three-state flow whose controller misses its goal.
# From Wang and Zhu, TACAS 2023.
state x1 in [0.38, 0.4]
state x2 in [0.45, 0.47]
state x3 in [0.25, 0.27]
action u
flow 0.2 {
  der(x1) = x3^3 - x2
  der(x2) = x3
  der(x3) = u
}
policy { u = 18.761831*x1 - 31.51923*x2 - 4.37203*x3 + 9.537802 }
property goal: -0.4 <= x1 <= -0.28 and 0.05 <= x2 <= 0.22 at step 10  # expect refuted
