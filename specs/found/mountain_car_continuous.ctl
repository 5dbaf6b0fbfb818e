push = -2.5*(position + 0.53) + 90*velocity - 0.6 + PID(velocity, 0.004, -57, 0, 80)
  + 130*velocity*position
