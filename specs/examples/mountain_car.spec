# The mountain car, which must reach the top and pass a zone at speed.
# From Wang and Zhu, TACAS 2023; about 25 minutes there.
state x in [-0.6, -0.4]
state v = 0
action u in [-1, 1]
step {
  let speed = clip(v + 0.0015*u - 0.0025*cos(3*x), -0.07, 0.07)
  x' = clip(x + speed, -1.2, 0.6)
  v' = if x' <= -1.2 then 0 else speed
}
policy {
  let g = 1 / (1 + exp(2.1476736*x - 67.60616*v + 0.5818132))
  u = 4.060128*g - 1.932662*(1 - g)
}
property reach_avoid: not (0.15 <= x <= 0.25 and v <= 0.02) until x >= 0.45 within 150 steps  # expect proved
property too_soon: eventually x >= 0.45 within 110 steps  # expect refuted
