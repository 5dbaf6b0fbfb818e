"""A grid world, a policy and one property, as a control-flow graph and generated functions."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from progverify.model.grid import control_flow
from progverify.model.grid.checker_source import CheckerSourceGenerator
from progverify.model.grid.monitor_state import add_monitor_state
from progverify.model.grid.slicing import ProgramSlicer
from progverify.model.grid.statement_source import indent_lines
from progverify.model.monitor import Monitor, Status, build_status_expression, compile_monitor
from progverify.model.terms import COMPARISONS, Term
from progverify.syntax.typed import CLOCK, Choice, Expr, Property, Symbol, SymbolKind
from progverify.syntax.typed_logic import TRUE, build_comparison, conjoin, negate
from progverify.syntax.typed_world import GridProblem

_STATE_KINDS = (SymbolKind.STATE, SymbolKind.GRID, SymbolKind.CLOCK, SymbolKind.MEMORY)


def _build_lemma_failure(lemma: Property) -> Expr:
    assert lemma.hold is not None
    bound = lemma.variable_bound or lemma.bound
    applies = TRUE if bound is None else build_comparison(CLOCK, "<=", bound)
    return conjoin([applies, negate(lemma.hold)])


class GridObligation:
    """If `prop` is None, only the transitions are modeled. `reachable P` becomes `always not P`.

    A state is the first `state_size` slots of `m`; the next slot is reserved for a grid partition.
    `problem` includes the registers of the monitor. A state where one of `lemmas` is false counts
    as satisfied, so the caller must have proved them.

    `source` defines these functions of `m`: `start`; `act<n>` and `sense<n>`, numbered as in `cfg`;
    `ask<n>` for its conditions; `judge`, which returns the monitor's `Status`; `is_over`,
    `is_solved`, `is_admitted`, `is_in_order` and `extent`; and `first<slot>` for a grid.
    """

    def __init__(
        self,
        problem: GridProblem,
        prop: Property | None,
        lemmas: Iterable[Property] = (),
        keeps_rewards: bool = False,
    ) -> None:
        self.prop = prop
        world, monitor, signals = add_monitor_state(
            problem.world, compile_monitor(prop) if prop else Monitor()
        )
        self.problem = problem if world is problem.world else replace(problem, world=world)
        self.monitor = monitor
        lemma_cases = [(_build_lemma_failure(lemma), Status.SATISFIED) for lemma in lemmas]
        self.cfg = control_flow.ControlFlowGraph(world)
        self.entry_node = self.cfg.add_policy(problem.policy)
        code = self.cfg.code
        test_kinds = (control_flow.TEST, control_flow.LOOP_TEST, control_flow.GUARD)
        used_perceptions = {
            code[node + 1]
            for node in range(0, len(code), control_flow.NODE_SIZE)
            if code[node] in test_kinds
        }
        indexed_perceptions = enumerate(world.perceptions, len(world.actions))
        queries = {
            f"sense{index}": perception.value
            for index, perception in indexed_perceptions
            if index in used_perceptions
        }
        queries |= {f"ask{index}": condition for index, condition in enumerate(self.cfg.conditions)}
        queries |= {"is_over": world.is_done, "is_solved": world.is_solved}

        slicer = ProgramSlicer(world, keeps_rewards)
        slicer.add_criteria(
            [*queries.values(), monitor.invariant, monitor.goal, monitor.recurrence]
        )
        slicer.add_criteria([monitor.final, *(condition for condition, _ in lemma_cases)])
        slicer.add_criteria(binding.value for binding in signals)
        if monitor.variable_deadline:
            slicer.add_criteria([build_comparison(CLOCK, "<=", monitor.variable_deadline)])
        action_bodies = [
            world.before + statements + world.after for statements in world.actions.values()
        ]
        slicer.slice_routines(action_bodies)
        # Whether anything but the property's bound reads the clock.
        self.reads_clock = CLOCK in slicer.live_keys
        if monitor.deadline is not None:
            slicer.mark_live(CLOCK)
        actions = slicer.slice_routines(action_bodies)
        live_symbols = [
            key
            for key in slicer.generator.slots
            if isinstance(key, Symbol) and key in slicer.live_keys
        ]
        self.state_symbols = [symbol for symbol in live_symbols if symbol.kind in _STATE_KINDS]
        (start,) = slicer.slice_routines([world.start])
        # The statements that `source` is generated from.
        self.start_statements, self.action_statements, self.signals = start, actions, signals
        self.free_params = [param for param in world.params if isinstance(param, Choice)]
        self.clock_limit = slicer.compute_clock_limit(monitor.deadline or 0)
        state_keys = [*(param.symbol for param in self.free_params), *self.state_symbols]
        self.state_size = len(state_keys)
        self.generator = generator = CheckerSourceGenerator(
            world, [*state_keys, "blocks"], self.clock_limit
        )

        routines = {
            f"act{index}": generator.emit_statements(statements)
            for index, statements in enumerate(actions)
        }
        # Whether some action has a `choose` or a loop, either of which can fail.
        self.has_fallible_action = bool(generator.faults)
        self.assigned_slots = {slot for slot, _ in generator.data_flows}
        routines["start"] = generator.emit_statements(start)
        signal_lines = generator.emit_statements(signals)
        terms = {name: generator.lower_expression(expr) for name, expr in queries.items()}
        terms["judge"] = generator.lower_expression(
            build_status_expression([*lemma_cases, *monitor.list_status_cases()])
        )
        terms["is_admitted"] = generator.terms.conjoin(
            map(generator.lower_expression, world.assumptions)
        )
        terms["is_in_order"] = generator.terms.conjoin(
            generator.lower_expression(requirement) for requirement, _ in world.requirements
        )
        self.grids = {
            generator.get_slot(grid.symbol): grid
            for grid in world.grids
            if grid.symbol in slicer.live_keys
        }
        self.index_slots = generator.get_slot(("row", 0)), generator.get_slot(("column", 0))
        # For each grid, the params that its initial values depend on.
        self.initializer_reads: dict[int, list[int]] = {slot: [] for slot in self.grids}
        for slot, grid in self.grids.items():
            if not isinstance(grid.initial, tuple):
                with generator.bind_cell_indices(grid.indices):
                    terms[f"first{slot}"] = generator.lower_expression(grid.initial)
                read_slots = generator.find_read_slots(terms[f"first{slot}"])
                self.initializer_reads[slot] = sorted(read_slots - set(self.index_slots))
        # The term that each function of `source` returns, for those that evaluate one expression.
        self.function_terms = terms
        self.extent = generator.values[world.height], generator.values[world.width]
        sources = {name: generator.emit_term(term) for name, term in terms.items()}
        sources["extent"] = ", ".join(map(generator.emit_term, self.extent))
        sources |= {
            f"census{index}": counter.predicate_source
            for index, counter in enumerate(generator.cell_counters)
        }
        sources |= {name: source for source, name in generator.functions.items()}
        routines |= {name: [f"return {source}"] for name, source in sources.items()}
        routines["judge"][:0] = signal_lines
        self.source = "".join(
            f"def {name}(m):\n" + "\n".join([*indent_lines(body), ""])
            for name, body in routines.items()
        )

    def get_state_slot(self, symbol: Symbol) -> int | None:
        """Return the slot of `symbol`, or None if it is not part of the state."""
        return self.generator.slots[symbol] if symbol in self.state_symbols else None

    @cached_property
    def unbounded_slots(self) -> list[int]:
        """The state slots that are compared or combined, transitively, with an unbounded param.

        This is only a heuristic for which slots are symbolic. Any choice of slots is sound.
        """
        generator = self.generator
        # For each term, the slots whose numeric values flow into it.
        sources: dict[Term, set[int]] = {}
        # Each group is a set of slots that are compared or combined with one another.
        groups: list[set[int]] = []
        for term in generator.terms.all_terms:
            if term.operator == "var":
                sources[term] = {term.value}
            elif term.operator == "cell":
                sources[term] = set()
                for index, size in zip(term.arguments, self.extent, strict=True):
                    groups.append(sources[index] | sources[size])
            else:
                operands = term.arguments[1:] if term.operator == "ite" else term.arguments
                sources[term] = set().union(*(sources[operand] for operand in operands))
            if term.operator in COMPARISONS:
                groups.append(sources[term])
            if term.sort == "bool":
                sources[term] = set()
        groups += [{slot} | sources[term] for slot, term in generator.data_flows]
        groups += [
            {slot} | sources[size] for slot, size in zip(self.index_slots, self.extent, strict=True)
        ]
        unbounded = {
            generator.get_slot(param.symbol) for param in self.free_params if param.high is None
        }
        while True:
            extended = unbounded.union(*(group for group in groups if group & unbounded))
            if extended == unbounded:
                return sorted(slot for slot in unbounded if slot < self.state_size)
            unbounded = extended
