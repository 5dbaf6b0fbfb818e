"""The handlers of the page's requests. `text` is the policy in the editor."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from progverify.api import debugger
from progverify.api.run import run
from progverify.api.verification import verify
from progverify.errors import InputError
from progverify.files import read_source
from progverify.loading import as_spec, list_specs, load_policy, parse_policy, parse_spec
from progverify.render.text import format_interval
from progverify.results import Witness
from progverify.syntax.comment_transfer import format_with_comments
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.karel.nodes import Program
from progverify.syntax.machine_nodes import Machine, Mode, Transition
from progverify.syntax.nodes import NO_POSITION
from progverify.syntax.parser import POLICY_PARSERS
from progverify.syntax.statement_printer import pretty_print_tree
from progverify.syntax.typed import PlantProblem
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.loading import Policy, Spec
from progverify.web.drafts import compute_key

EDITOR_SOURCE_NAME = "editor"
_EPISODE_COUNT, _SIMULATOR_EPISODE_COUNT, _MAX_FILES = 100, 2, 2_000
VERIFY_TIMEOUT = 20.0
JsonObject = dict[str, Any]


def _iter_source_files() -> Iterator[str]:
    for directory, subdirectories, names in os.walk("."):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths = (Path(directory, name) for name in sorted(names))
        yield from (
            str(path) for path in paths if path.suffix.lower() in (".spec", *POLICY_PARSERS)
        )


def list_files() -> JsonObject:
    paths = list(islice(_iter_source_files(), _MAX_FILES))
    specs = [path for path in paths if path.lower().endswith(".spec")]
    return {
        "specs": specs,
        "bundled": list_specs(),
        "policies": [path for path in paths if path not in specs],
        "directory_key": compute_key(os.getcwd()),
    }


def _format_default_policy(spec: Spec) -> str:
    from progverify.synth.plant.mutations import create_constant_controller
    from progverify.transforms.holes import fill_holes
    from progverify.typecheck.plant.problems import check_environment

    return pretty_print_tree(
        Program(())
        if spec.is_grid
        else fill_holes(create_constant_controller(check_environment(spec).actions))
    )


def open_policy(spec: str, policy: str) -> JsonObject:
    """The policy's text with its comments. Karel is indented, and mode files are inlined."""
    try:
        loaded_policy = load_policy(policy) if policy else as_spec(spec, None).own_policy()
    except InputError:
        if Path(policy).suffix.lower() not in POLICY_PARSERS:
            raise
        return {"text": read_source(Path(policy)).text}
    if loaded_policy is None:
        return {"text": _format_default_policy(as_spec(spec, None))}
    tree = loaded_policy.tree
    is_program = isinstance(tree, Program)
    if is_program or loaded_policy.name == "inline" or _has_mode_files(loaded_policy):
        return {"text": format_with_comments(tree, tree, indented=is_program)}
    return {"text": tree.position.source.text}


def _has_mode_files(policy: Policy) -> bool:
    lines = policy.tree.statements if isinstance(policy.tree, Machine) else ()
    return any(isinstance(line, Mode) and line.path_position != NO_POSITION for line in lines)


def _load_problem(spec: str, text: str) -> tuple[Spec, Policy, Any]:
    loaded_spec, policy = as_spec(spec, None), parse_policy(text, EDITOR_SOURCE_NAME)
    return loaded_spec, policy, build_problem(loaded_spec, policy)


def check_policy(spec: str, text: str) -> JsonObject:
    _load_problem(spec, text)
    return {}


def _list_transition_edges(policy: Policy) -> list[JsonObject]:
    transitions = (
        [statement for statement in policy.tree.statements if isinstance(statement, Transition)]
        if isinstance(policy.tree, Machine)
        else []
    )
    return [
        {
            "from": transition.name,
            "to": target.name,
            "guard": format_expression(transition.guard) if transition.guard else "",
            "chance": len(transition.targets) > 1,
        }
        for transition in transitions
        for target in transition.targets
    ]


def _compute_score(loaded_spec: Spec, policy: Policy, problem: Any) -> JsonObject:
    """The episodes are always the same, so that two policies can be compared."""
    is_simulated = isinstance(problem, PlantProblem) and problem.simulator
    return run(
        loaded_spec, policy, episodes=_SIMULATOR_EPISODE_COUNT if is_simulated else _EPISODE_COUNT
    ).as_dict()


def score_policy(spec: str, text: str) -> JsonObject:
    return {"score": _compute_score(*_load_problem(spec, text))}


def submit_policy(spec: str, text: str, seed: int) -> JsonObject:
    loaded_spec, policy, problem = _load_problem(spec, text)
    score = _compute_score(loaded_spec, policy, problem)
    if isinstance(problem, PlantProblem):
        horizon = min(problem.horizon, debugger.MAX_DEBUG_EVENTS) if problem.horizon else None
        first_episode = run(loaded_spec, policy, episodes=1, horizon=horizon, trace=True, seed=seed)
        episode = debugger.trace_plant_episode(
            problem, first_episode.params or {}, first_episode.steps or []
        )
    else:
        episode = debugger.trace_grid_episode(problem, seed)
    return {"score": score, "episode": episode, "graph": _list_transition_edges(policy)}


def _trace_witness(problem: Any, policy: Policy, witness: Witness) -> JsonObject:
    if witness.replay:
        episode = debugger.trace_grid_episode(build_problem(parse_spec(witness.replay), policy), 0)  # type: ignore[arg-type]
    else:
        episode = debugger.trace_plant_episode(problem, witness.params, witness.steps)
    return episode | {"loop": witness.loop}


def verify_policy(spec: str, text: str) -> JsonObject:
    loaded_spec, policy, problem = _load_problem(spec, text)
    verdicts = []
    for result in verify(loaded_spec, policy, timeout=VERIFY_TIMEOUT):
        witness = result.counterexample or result.example
        names = ("property", "claim", "verdict", "scope", "seconds")
        fields = {name: getattr(result, name) for name in names}
        if interval := format_interval(result):
            fields["claim"] += f" {interval}"
        episode = _trace_witness(problem, policy, witness) if witness and witness.steps else None
        verdicts.append(fields | {"episode": episode})
    return {"verdicts": verdicts, "graph": _list_transition_edges(policy)}


def build_error_response(error: InputError) -> JsonObject:
    """The field "place" is the error's offset in the editor, in code points, or else None."""
    is_in_editor = error.at is not None and error.at.source.name == EDITOR_SOURCE_NAME
    return {"error": str(error), "place": error.at.offset if error.at and is_in_editor else None}


def preload_engines() -> None:
    """Load the compiled runners and the provers once, before any request's process is forked."""
    from progverify.check.explicit.loading import load_explicit_kernels
    from progverify.prove.plant.methods import load_engines

    load_engines()
    load_explicit_kernels()
    for spec, text in (("karel.maze", "DEF run() move"), ("cartpole", None)):
        with suppress(InputError):
            submit_policy(spec, text or open_policy(spec, "")["text"], 0)


# By request name: the handler, and the type of each of its parameters.
REQUEST_HANDLERS: dict[str, tuple[Any, dict[str, type]]] = {
    "files": (list_files, {}),
    "open": (open_policy, {"spec": str, "policy": str}),
    "check": (check_policy, {"spec": str, "text": str}),
    "score": (score_policy, {"spec": str, "text": str}),
    "submit": (submit_policy, {"spec": str, "text": str, "seed": int}),
    "verify": (verify_policy, {"spec": str, "text": str}),
}
