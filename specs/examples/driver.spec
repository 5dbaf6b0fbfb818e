# What any driver in TORCS should keep to, whatever its sensors read. It is a spec to synthesize for.
use torcs

policy {
  steer = if trackPos >= 0.9 then -0.1 else if trackPos <= -0.9 then 0.1 else 0
  accel = 0.3
}

property one_pedal: always not (accel > 0 and brake > 0)  # expect proved
property steers_back_right: always trackPos > 0.9 implies steer < 0  # expect proved
property steers_back_left: always trackPos < -0.9 implies steer > 0  # expect proved
