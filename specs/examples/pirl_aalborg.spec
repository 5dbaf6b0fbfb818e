# PIRL's driver for the Aalborg track, on arbitrary readings.
# The program and its claims are from Verma et al., ICML 2018.
input trackPos in [-1, 1]
input rpm in [0, 1]
action steer
action accel

policy {
  steer = PID(trackPos, 0, 0.97, 0.05, 49.98)
  accel =
    if abs(trackPos) < 0.001 then PID(rpm, 0.44, 3.97, 0.01, 48.79)
    else PID(rpm, 0.4, 3.97, 0.01, 48.79)
}

property steer_bound: always abs(steer) <= 101.09  # expect proved
property steer_bound_too_tight: always abs(steer) <= 101.07  # expect refuted
property accel_bound: always -54.53 < accel < 53.03  # expect proved
property accel_smooth: always abs(prev(rpm, 0) - prev(rpm, 1)) + abs(prev(rpm, 1) - prev(rpm, 2))
      + abs(prev(rpm, 2) - prev(rpm, 3)) + abs(prev(rpm, 3) - prev(rpm, 4))
      + abs(prev(rpm, 4) - prev(rpm, 5)) <= 0.006
  implies abs(accel - prev(accel)) < 0.49  # expect proved
property steer_smooth: always abs(prev(trackPos, 0) - prev(trackPos, 1))
      + abs(prev(trackPos, 1) - prev(trackPos, 2)) + abs(prev(trackPos, 2) - prev(trackPos, 3))
      + abs(prev(trackPos, 3) - prev(trackPos, 4)) + abs(prev(trackPos, 4) - prev(trackPos, 5))
    <= 0.006
  implies abs(steer - prev(steer)) < 0.11  # expect refuted
