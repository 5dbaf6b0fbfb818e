# A cubic flow under linear feedback.
# From Wang and Zhu, TACAS 2023.
state x1 in [0.7, 0.9]
state x2 in [0.7, 0.9]
action u
flow 0.2 {
  der(x1) = x2 - x1^3
  der(x2) = u
}
policy { u = -7.0624547*x1 - 2.9096837*x2 + 0.61630225 }
property goal: -0.3 <= x1 <= 0.1 and -0.35 <= x2 <= 0.5 at step 9  # expect proved
property safe: always abs(x1) <= 1.5 and abs(x2) <= 1.5 for 9 steps  # expect proved
