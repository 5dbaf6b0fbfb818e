# The true pendulum as a flow, held upright for ever.
# From Wang and Zhu, TACAS 2023.
state x1 in [-0.1, 0.1]
state x2 in [-0.1, 0.1]
action u
flow 0.05 {
  der(x1) = x2
  der(x2) = 15*sin(x1) + 3*u
}
policy { u = 10.130056*cos(x1) - 14.878489*sin(x1) - 2.7367887*x2 - 10.147688 }
property safe: always abs(x1) < 1.5708 and abs(x2) < 1.5708  # expect proved
