state temperature in [15, 25]
state heating: bool = false
input loss in [0.001, 0.1]
step { temperature' = temperature + (if heating then 0.2 else 0) - loss
       heating' = temperature < 18 or (heating and temperature < 22) }
property warm_again: always eventually temperature >= 21  # expect proved
property hot_again: always eventually temperature >= 23  # expect refuted
