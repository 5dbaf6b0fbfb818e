state prey in [1, 2]
state predator in [1, 2]
flow 0.1 { der(prey) = prey*(1.5 - predator); der(predator) = predator*(prey - 3) }
property survive: always prey > 0 and predator > 0  # expect proved
