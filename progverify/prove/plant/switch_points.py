"""The values of terms at which a step switches from one formula to another."""

import math
from dataclasses import dataclass

from progverify.check.plant.case_splitting import CaseSplitter
from progverify.check.plant.step_relaxation import list_switches
from progverify.domains.intervals import Interval
from progverify.model.plant.interval_analysis import enclose_constant
from progverify.model.plant.obligations import PlantObligation


@dataclass(frozen=True)
class SwitchPoint:
    """A split of the term with `term_index` at `value` decides a switch in both cases."""

    term_index: int
    value: float

    def is_inside(self, bounds: Interval) -> bool:
        return bool(bounds[0, self.term_index] < self.value < bounds[1, self.term_index])


def list_switch_points(obligation: PlantObligation, splitter: CaseSplitter) -> list[SwitchPoint]:
    """Return those of the switches that compare a term with a constant, in evaluation order."""
    indices = {
        term: index for index, term in enumerate(splitter.terms) if splitter.is_splittable[index]
    }
    points = []
    for switch in obligation.step_terms.intersection(list_switches(obligation)):
        first, last = switch.arguments[0], switch.arguments[-1]
        operand, other = (last, first) if first.operator == "const" else (first, last)
        if operand not in indices or not (switch.operator == "abs" or other.operator == "const"):
            continue
        value = 0.0 if switch.operator == "abs" else float(enclose_constant(other)[0, 0])
        # The constant itself belongs to the upper case of `operand < c` and of `c <= operand`.
        if switch.operator == ("lt" if operand is first else "le"):
            value = math.nextafter(value, -math.inf)
        if abs(value) < 2**52:
            points.append((switch.index, SwitchPoint(indices[operand], value)))
    return list(dict.fromkeys(point for _, point in sorted(points, key=lambda item: item[0])))
