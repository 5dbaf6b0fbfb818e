# CartPole with its true trigonometry, safe for ever under one switch.
use "plants/cartpole.spec"
policy { force = if 0.2*x + 0.45*v + 3*theta + 0.8*omega > 0 then 10 else -10 }
property one_episode: always abs(x) <= 2.4 and abs(theta) <= 0.2094 for 500 steps  # expect proved
property forever: always abs(x) <= 2.4 and abs(theta) <= 0.2094  # expect proved
