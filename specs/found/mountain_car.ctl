push =
  if PID(position, 0, 0, -0.1, 900) > 0 then if abs(position) > 0.9 then right else left
  else if abs(position) + 16.6*velocity < 0.475 then left
  else right
