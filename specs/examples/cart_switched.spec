# A saturating controller for the linearised cart-pole that switches between two gains.
use "plants/cart.spec"
param limit = 2
policy {
  u =
    if abs(theta) > 0.03 then 2*x + 3.3*v - 38*theta - 9.5*omega
    else x + 2.1*v - 31*theta - 7.8*omega
}
property safe: always abs(x) <= 0.6 and abs(v) <= 0.6 and abs(theta) <= 0.3 and abs(omega) <= 0.5  # expect proved
