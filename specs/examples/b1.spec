# A polynomial flow under linear feedback, which must be in a small box at one step.
# From Wang and Zhu, TACAS 2023, whose own verifier cannot prove this goal.
state x1 in [0.8, 0.9]
state x2 in [0.5, 0.6]
action u
flow 0.2 {
  der(x1) = x2
  der(x2) = u*x2^2 - x1
}
policy { u = -17.878254*x1 - 13.059813*x2 + 5.52752 }
property goal: 0 <= x1 <= 0.2 and 0.05 <= x2 <= 0.3 at step 35  # expect proved
property safe: always abs(x1) <= 1.5 and abs(x2) <= 1.5 for 35 steps  # expect proved
