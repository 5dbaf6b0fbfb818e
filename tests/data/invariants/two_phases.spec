state x: int = 0
state y: int = 5000
step { x' = x + 1; y' = if x >= 5000 then y + 1 else y }
done when x >= 10000
property meet: always x < 10000 or y == 10000  # expect proved
property stay_apart: always x != y  # expect refuted
