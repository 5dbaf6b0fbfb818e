# PROPEL's first driver, in TORCS with that paper's gears and its sensors' lag.
# The program is from Verma, Le, Yue and Chaudhuri, NeurIPS 2019.
use torcs
param shift1 = 50
param shift2 = 80
param shift3 = 110
param shift4 = 140
param shift5 = 170
param shift_margin = 0
param lag = 1

policy {
  steer = PID(trackPos, 0, 0.97, 0.05, 49.98)
  accel = PID(rpm, 0.3, 3.97, 0.01, 48.79)
}

property one_pedal: always not (accel > 0 and brake > 0)  # expect proved
property steers_back: always trackPos > 0.8 implies steer < 0  # expect refuted
