"""Bounded safety against incremental BMC in Z3, at the deepest horizon it reaches in a minute.

The baseline has the easier problem: its policy computes in exact reals, with short decimals.
"""

import operator
import sys
import time
from fractions import Fraction
from statistics import median

import z3
from common import measure_call, print_table

import progverify
from progverify.model.plant.lowering import lower_exact
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.typed import Choice
from progverify.typecheck.plant.problems import check_plant_problem

OPERATIONS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le")}
OPERATIONS |= {"and": z3.And, "or": z3.Or, "not": z3.Not, "ite": z3.If, "read": lambda a: a}
OPERATIONS |= {"min": lambda a, b: z3.If(a < b, a, b), "max": lambda a, b: z3.If(a < b, b, a)}


def to_z3_real(value):
    return z3.RealVal(Fraction(str(value)))


def run_bmc(system, hold, limit):
    """The last step at which `hold` is shown within `limit` seconds, and the time that took."""
    solver, cache, start_time = z3.Solver(), {}, time.perf_counter()

    def get_encoding(term, step):
        if (term, step) not in cache:
            cache[term, step] = encode_term(term, step)
        return cache[term, step]

    def encode_term(term, step):
        if term.operator == "const":
            return to_z3_real(term.value)
        if term.operator == "prev":
            return get_encoding(term.value[0], max(step - term.value[1], 0))
        if term.arguments:
            return OPERATIONS[term.operator](*(get_encoding(x, step) for x in term.arguments))
        variable, register = z3.FreshReal(), system.registers.get(term)
        source = system.inputs.get(term) or (
            register.next_value if step else register.initial_value
        )
        if isinstance(source, Choice):
            solver.add(to_z3_real(source.low) <= variable, variable <= to_z3_real(source.high))
        else:
            solver.add(variable == get_encoding(source, max(step - 1, 0)))
        return variable

    deepest = -1, 0.0
    while True:
        holds = get_encoding(hold, deepest[0] + 1)
        solver.set(timeout=max(int((start_time + limit - time.perf_counter()) * 1000), 1))
        if solver.check(z3.Not(holds)) != z3.unsat:
            return deepest
        solver.add(holds)
        deepest = deepest[0] + 1, time.perf_counter() - start_time


def compare_with_bmc(name, limit):
    spec = progverify.load_spec(name)
    problem = check_plant_problem(spec, spec.own_policy())
    system, prop = lower_exact(problem), problem.properties[0]
    horizon, baseline = run_bmc(system, system.formulas[prop.name].hold, limit)
    claim = f"always {format_expression(prop.syntax.hold)} for {horizon} steps"
    bounded = progverify.parse_spec(f"use {name}\nproperty bounded: {claim}")
    runs = [measure_call(progverify.verify, bounded, properties=["bounded"]) for _ in range(5)]
    assert all(result for _, (result,) in runs)
    our_seconds = median(seconds for seconds, _ in runs)
    return [name, horizon, baseline, our_seconds, baseline / our_seconds]


if __name__ == "__main__":
    limit = float(sys.argv[1]) if sys.argv[1:] else 60.0
    rows = [compare_with_bmc(name, limit) for name in ("examples.cart_switched", "examples.servo")]
    print_table(
        "Bounded safety", ["spec", "horizon", "Z3 unrolling, s", "progverify, s", "ratio"], rows
    )
