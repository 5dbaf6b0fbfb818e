# One lap in TORCS, from rest a little before the line. It needs Debian's torcs and torcs-data.
# The sensors are scaled as in PROPEL (Verma, Le, Yue and Chaudhuri, 2019).
simulator "torcs"
param track = "g-track-2"
# The speeds, in km/h, at which each gear gives way to the next.
param shift1 = 80
param shift2 = 128
param shift3 = 175
param shift4 = 222
param shift5 = 270
# How much slower the car must go to change down again. A change cuts the drive for a moment, so with
# 0 the car may drop back each time, and never pass that speed.
param shift_margin = 5
param lag = 0  # with 1, the sensors are a step old
param crash_cost = 500  # taken from the return, so that no crash beats a slow lap
# The share of the episodes on a smaller, narrower, wider, slippery or mirrored copy of the track.
param varied = 0

input trackPos in [-1.5, 1.5]  # from the centre line, in half widths; left is positive
input angle in [-1, 1]  # the track's heading less the car's, over pi
# In km/h over 300.
input speedX in [-1.5, 1.5]
input speedY in [-1.5, 1.5]
input speedZ in [-1.5, 1.5]
input rpm in [0, 1.5]  # in rad/s over 1,000
# In rad/s over 100.
input wheelSpin0 in [-5, 5]
input wheelSpin1 in [-5, 5]
input wheelSpin2 in [-5, 5]
input wheelSpin3 in [-5, 5]
# The way to the road's edge, over 200 m. From the left, the rays are at 45, 19, 12, 7, 4, 2.5, 1.7,
# 1, 0.5 and 0 degrees, and then their mirror images.
input track0 in [0, 1]
input track1 in [0, 1]
input track2 in [0, 1]
input track3 in [0, 1]
input track4 in [0, 1]
input track5 in [0, 1]
input track6 in [0, 1]
input track7 in [0, 1]
input track8 in [0, 1]
input track9 in [0, 1]
input track10 in [0, 1]
input track11 in [0, 1]
input track12 in [0, 1]
input track13 in [0, 1]
input track14 in [0, 1]
input track15 in [0, 1]
input track16 in [0, 1]
input track17 in [0, 1]
input track18 in [0, 1]
sensor trackPos
sensor angle
sensor speedX
sensor speedY
sensor speedZ
sensor rpm
sensor wheelSpin0
sensor wheelSpin1
sensor wheelSpin2
sensor wheelSpin3
sensor track0
sensor track1
sensor track2
sensor track3
sensor track4
sensor track5
sensor track6
sensor track7
sensor track8
sensor track9
sensor track10
sensor track11
sensor track12
sensor track13
sensor track14
sensor track15
sensor track16
sensor track17
sensor track18

# A policy does not see these.
input gained in [-5, 5]  # metres along the track, in the last step
input east in [-100000, 100000]
input north in [-100000, 100000]
input lap_time in [0, 100000]  # seconds since the line
input lapped: bool
input crashed: bool  # off the road, facing backwards, or below 5 km/h after the first 4 s

action steer in [-1, 1]
action accel in [0, 1]
action brake in [0, 1] default 0
# A step is 0.02 s. Each metre is worth 0.2 s, so a whole lap returns a constant less its time.
# Time near the edge costs more, for a driver that shaves it crashes from another start; and so does
# hard steering, which would otherwise swing from lock to lock.
reward 0.2*gained - 0.02 - 0.2*max(abs(trackPos) - 0.75, 0) - 0.02*steer^2
done when lapped or crashed
horizon 100000
