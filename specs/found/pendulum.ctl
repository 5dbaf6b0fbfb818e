torque = if cos_angle > -0.044 then -260*sin_angle - 50*spin else 14*sin_angle - 0.6 + 10*spin
