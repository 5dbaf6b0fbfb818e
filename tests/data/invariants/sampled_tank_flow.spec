state level in [4, 6]
input outflow in [0.1, 1]
sensor level
action pump: bool
flow 0.5 { der(level) = (if pump then 2 else 0) - outflow }
policy { pump = level < 5 }
property in_band: always 4 <= level <= 6.5  # expect proved
property refills: always eventually level >= 4.99  # expect proved
