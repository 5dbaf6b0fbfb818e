push =
  if -49*(cos1 - 1) + 125*sin1 + 15*(cos2 - 0.98) - 13*spin1 + 43*spin2 > 0 then positive
  else negative
