# Hold a set speed at a safe distance behind a car that brakes.
# Adaptive cruise control, Wang and Zhu, TACAS 2023. The reward is not theirs.
param braking = 2  # the deceleration that the lead car asks for
param response = 2  # the rate at which a car's acceleration follows what is asked
param drag = 0.0001
param set_speed = 30
param min_gap = 10
param headway = 1.4
state lead_x in [90, 110]
state lead_v in [32, 32.2]
state lead_a = 0
state x in [10, 11]
state ego_v in [30, 30.2]
state a = 0
sensor v = ego_v
sensor gap = lead_x - x
sensor closing = lead_v - ego_v  # negative while the gap shrinks
action u
flow 0.1 {
  der(lead_x) = lead_v
  der(lead_v) = lead_a
  der(lead_a) = -response*braking - response*lead_a - drag*lead_v^2
  der(x) = ego_v
  der(ego_v) = a
  der(a) = response*u - response*a - drag*ego_v^2
}
def shortfall(distance, speed) = max(0, min_gap + headway*speed - distance)
reward -(0.1*(ego_v' - set_speed)^2 + 0.01*u^2 + shortfall(lead_x' - x', ego_v')^2)
horizon 50
