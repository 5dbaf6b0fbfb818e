"""The conditions on a plant's steps that PRISM properties refer to, and those properties."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from progverify.codegen.prism.model import ExportedClaim, NameTable
from progverify.model.monitor import compile_monitor
from progverify.model.plant.finite.obligations import (
    FiniteObligation,
    build_episode_property,
    build_possible_overflow,
    list_obligation_roots,
    restate_obligation,
)
from progverify.model.plant.finite.rewriting import build_undefined_condition
from progverify.model.plant.finite.system import FiniteSystem, Sampling
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.model.terms import Term
from progverify.syntax.typed import PlantProblem, Property, SymbolKind


class ObservedPlant:
    """The closed loop, sliced to what `claims` depend on unless `keeps_all_states`.

    `labels` has a condition for each label. A run stays at a step where `halt_condition` holds.
    """

    def __init__(
        self, problem: PlantProblem, claims: Sequence[ExportedClaim], keeps_all_states: bool
    ) -> None:
        episode = build_episode_property(problem)
        events = [claim.event for claim in claims if claim.event]
        source = lower_exact(replace(problem, properties=(episode, *events)))
        builder = ObligationBuilder(source)
        obligations = {prop.name: builder.build_obligation(prop) for prop in (episode, *events)}
        roots = [root for item in obligations.values() for root in list_obligation_roots(item)]
        has_reward = len(events) < len(claims)
        roots += [source.reward] if has_reward else []
        if keeps_all_states:
            symbols = problem.get_symbols(SymbolKind.STATE, SymbolKind.MEMORY)
            roots += [source.values[symbol] for symbol in symbols]
        overflow = build_possible_overflow(builder.analysis)
        self.system = system = FiniteSystem(
            builder.analysis, [*roots, overflow], Sampling.ALL, rounds_table=True
        )
        self.possible_overflow = system.rewrite_term(overflow)
        terms, runs = system.terms, restate_obligation(obligations[episode.name], system)
        self.halt_condition = terms.disjoin([runs.violation, runs.stop_condition])
        self.actions = {
            action.symbol: system.rewrite_term(source.values[action.symbol])
            for action in problem.actions
        }
        self.reward = None
        if has_reward:
            reward = system.rewrite_term(source.reward)
            is_undefined = build_undefined_condition(terms, [reward])
            self.reward = terms.make_ite(is_undefined, terms.make_constant(0), reward)
        self._names = NameTable()
        self.labels: dict[str, Term] = {}
        self._add_label("fault", runs.violation)
        self._add_label("done", terms.conjoin([terms.negate(runs.violation), runs.stop_condition]))
        # For each claim: its step bound, and its property with `{0}` for that many transitions.
        self._properties: dict[str, tuple[str, int | None]] = {}
        for name, event, operator in claims:
            if event is None:
                self._properties[name] = 'R{{"return"}}=? [ C<={0} ]', episode.bound
                continue
            obligation = restate_obligation(obligations[event.name], system)
            text = f"{operator} [ {self._format_path(event, obligation)} ]"
            self._properties[name] = text, obligation.bound

    def _add_label(self, preferred_name: str, condition: Term) -> str:
        name = self._names.create_name(preferred_name)
        self.labels[name] = condition
        return f'"{name}"'

    def _format_path(self, event: Property, obligation: FiniteObligation) -> str:
        terms, name = self.system.terms, event.name
        violated = self._add_label(f"{name}_violated", obligation.violation)
        if obligation.must_stop or compile_monitor(event).variable_deadline:
            is_met = terms.conjoin([terms.negate(obligation.violation), obligation.stop_condition])
            until = "U" if obligation.bound is None else "U<={0}"
            return f"!{violated} {until} {self._add_label(f'{name}_met', is_met)}"
        if obligation.bound is not None:
            last_violated = violated
            if obligation.final_violation is not obligation.violation:
                last_violated = self._add_label(f"{name}_last_violated", obligation.final_violation)
            return f"!{violated} U[{{0}},{{0}}] !{last_violated}"
        if goal := obligation.recurrence_goal:
            recurs = self._add_label(f"{name}_recurs", terms.disjoin([self.halt_condition, goal]))
            return f"(G !{violated}) & (G F {recurs})"
        if is_settled := obligation.settled_condition:
            unsettled = self._add_label(f"{name}_unsettled", terms.negate(is_settled))
            return f"(G !{violated}) & (F G !{unsettled})"
        return f"G !{violated}"

    def format_properties(self, count_transitions: Callable[[int], int]) -> dict[str, str]:
        """`count_transitions` gives the number of the chain's transitions up to a step."""
        return {
            name: template.format(None if bound is None else count_transitions(bound))
            for name, (template, bound) in self._properties.items()
        }
