# Adaptive cruise control, with a soft switch between two controllers.
# From Wang and Zhu, TACAS 2023.
state lead_x in [90, 110]
state lead_v in [32, 32.2]
state lead_a = 0
state x in [10, 11]
state ego_v in [30, 30.2]
state a = 0
sensor v = ego_v
sensor gap = lead_x - x
sensor closing = lead_v - ego_v
action u
flow 0.1 {
  der(lead_x) = lead_v
  der(lead_v) = lead_a
  der(lead_a) = -4 - 2*lead_a - 0.0001*lead_v^2
  der(x) = ego_v
  der(ego_v) = a
  der(a) = 2*u - 2*a - 0.0001*ego_v^2
}
policy {
  let g = 1
    / (1
      + exp(-(0.13407847*30 + 0.05662118*1.4 - 0.67476386*v - 0.3257277*gap - 0.10364221*closing - 0.40967187)))
  let cruise = 0.3930277*30 + 0.36726743*1.4 + 0.07112581*v + 0.373062*gap - 0.20502019*closing
    - 0.2566596
  let follow = -0.657944*30 - 0.07218181*1.4 + 0.6311317*v + 0.01073453*gap - 0.08467028*closing
    - 0.2907107
  u = g*cruise + (1 - g)*follow
}
property keeps_distance: always gap >= 10 + 1.4*v for 50 steps  # expect proved
property keeps_up: always gap <= 102 for 50 steps  # expect refuted
