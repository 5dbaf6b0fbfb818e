push = if 10*position + 10*velocity + 80*angle + 20*spin > 0 then right else left
