# The TORA oscillator under linear feedback.
# From Wang and Zhu, TACAS 2023.
state x1 in [-0.77, -0.75]
state x2 in [-0.45, -0.43]
state x3 in [0.51, 0.54]
state x4 in [-0.3, -0.28]
action u
flow 0.5 {
  der(x1) = x2
  der(x2) = -x1 + 0.1*sin(x3)
  der(x3) = x4
  der(x4) = u
}
policy { u = 0.9452225*x1 - 4.2749457*x2 - 6.7563586*x3 - 2.5165849*x4 - 1.1636674 }
property goal: -0.1 <= x1 <= 0.2 and -0.9 <= x2 <= -0.6 at step 10  # expect proved
