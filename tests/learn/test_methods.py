"""Small end-to-end tests of LEAPS, HPRL and POMP."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import progverify
from progverify import InputError, parse_policy, parse_spec, synthesize
from progverify.learn.cem import CemSchedule, CrossEntropyMethod
from progverify.learn.hprl import HprlSearch
from progverify.syntax.machine_nodes import Mode

SMALL_OPTIONS = {"searches": 4, "generations": 5, "modes": 2, "calls": 1_500, "choices": 20_000}
SINGLE_PASS_OPTIONS = SMALL_OPTIONS | {"passes": 1, "warm_ups": 0, "improving": 4_000}


def test_cem_converges_to_maximum_of_quadratic():
    cem = CrossEntropyMethod(3, 16, CemSchedule(64, 0.1, 0.6, 0.9, 0.01), np.random.default_rng(0))
    for _ in range(40):
        cem.tell(-((cem.ask() - 1) ** 2).sum(axis=2))
    assert np.abs(cem.centers - 1).max() < 0.1


@pytest.mark.parametrize("method", ["leaps", "hprl"])
def test_latent_search_finds_proved_program(method):
    spec = parse_spec("use karel.top_off\nproperty p: eventually solved")
    result = synthesize(spec, method=method)
    assert result.certified and result.mean_return == 1
    assert all(progverify.verify(spec, parse_policy(result.text)))


def test_leaps_improves_on_initial_return():
    options = {"searches": 2, "population": 32}
    result = synthesize(
        "karel.inf_harvester", method="leaps", options=options, candidates=2_000, episodes=50
    )
    assert result.mean_return > result.curve[0].best_return + 0.1


@pytest.mark.parametrize("imitation", [0, 20])
@pytest.mark.slow
def test_hprl_meta_policy_improves_mean_fitness(monkeypatch, imitation):
    mean_fitnesses, generate_candidates = [], HprlSearch._generate_candidates

    def record_mean_fitness(search, baseline):
        generate_candidates(search, baseline)
        mean_fitnesses.append(search._env.finished_sequences[0].mean())

    monkeypatch.setattr(HprlSearch, "_generate_candidates", record_mean_fitness)
    options = {"worlds": 2, "parts": 2, "decay": 1, "rate": 0.005, "imitation": imitation}
    synthesize("karel.one_stroke", method="hprl", options=options, candidates=4_800)
    assert np.mean(mean_fitnesses[-3:]) > 1.5 * np.mean(mean_fitnesses[:3])


@pytest.mark.parametrize(
    ("method", "options", "candidates"),
    [("leaps", {}, 2_000), ("hprl", {}, 700), ("pomp", SINGLE_PASS_OPTIONS, None)],
)
@pytest.mark.slow
def test_synthesis_is_independent_of_core_count_and_preserves_global_state(
    method, options, candidates
):
    def get_rng_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    initial_state = get_rng_states(), torch.get_num_threads()
    texts = {
        synthesize(
            "karel.snake",
            method=method,
            options=options,
            candidates=candidates,
            jobs=job_count,
            episodes=1,
        ).text
        for job_count in (1, 2)
    }
    assert len(texts) == 1
    assert (get_rng_states(), torch.get_num_threads()) == initial_state


@pytest.mark.parametrize("source", ["embedding", "search"])
def test_pomp_returns_proved_machine(source):
    spec = parse_spec("use karel.up_n_down\nparam rounds = 20\nproperty p: eventually solved")
    options = SMALL_OPTIONS | {
        "source": source,
        "generations": 12,
        "improving": 8_000,
        "warm_ups": 0,
        "target": 0.9,
    }
    result = synthesize(spec, method="pomp", options=options, episodes=50)
    assert result.certified and result.score.mean_progress == pytest.approx(1)
    assert all(progverify.verify(spec, parse_policy(result.text)))
    assert list(result.as_dict()["stages"]) == ["modes", "selector", "extracted"]
    assert result.stages["extracted"].mean_progress > 0.5


@pytest.mark.parametrize("retrieval", ["independent", "top", "diverse", "full"])
def test_each_retrieval_variant_finds_modes_with_positive_progress(retrieval):
    result = progverify.retrieve_modes(
        "karel.inf_harvester",
        options={"retrieval": retrieval, "searches": 2, "generations": 4, "modes": 2, "calls": 500},
    )
    assert result.vectors.shape == (2, 64) and result.paths.shape == (2, 5, 64)
    assert progverify.run_many("karel.inf_harvester", result.modes.values()).mean_progress.min() > 0


def test_diversity_weight_reduces_cosine_similarity_of_modes():
    def compute_mean_cosine(diversity):
        options = {
            "retrieval": "diverse",
            "diversity": diversity,
            "searches": 2,
            "generations": 8,
            "modes": 3,
            "calls": 80,
        }
        vectors = progverify.retrieve_modes("karel.farmer", options=options).vectors
        unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return (unit_vectors @ unit_vectors.T)[np.triu_indices(3, 1)].mean()

    assert compute_mean_cosine(4) < compute_mean_cosine(0) - 0.1


def test_leaps_uses_custom_decoder_and_validates_its_output():
    def decode(vectors):
        counts = np.abs(4 * vectors[:, 0]).astype(int)
        return [
            parse_policy(f"DEF run m( REPEAT R={count} r( move r) putMarker m)") for count in counts
        ]

    spec = parse_spec("use karel\nafter putMarker { if col == 5 { reward 1 } }")
    decoder = SimpleNamespace(dimensions=1, decode=decode)
    options = {"embedding": decoder, "searches": 1, "target": 1}
    assert synthesize(spec, method="leaps", options=options).mean_return == 1
    decoder.decode = lambda vectors: ["move"] * len(vectors)
    with pytest.raises(InputError, match="a policy for each vector"):
        synthesize(spec, method="leaps", options=options)


def test_pomp_returns_machine_after_short_timeout():
    result = synthesize("karel.farmer", method="pomp", timeout=0.01, episodes=2)
    assert result.stopped_because == "the time ran out" and "start ->" in result.text


@pytest.mark.parametrize(
    ("spec", "arguments", "message"),
    [
        ("cartpole", {"method": "leaps"}, "no method `leaps` for controllers"),
        ("karel.maze", {"method": "leaps", "output": "x.machine"}, "end in .karel"),
        ("karel.maze", {"method": "hprl", "machine": True}, "not a machine"),
        ("karel.maze", {"method": "pomp", "output": "x.karel"}, "end in .machine"),
        (
            "karel.maze",
            {"method": "leaps", "sketch": parse_policy("DEF run m( ?? m)")},
            "no sketch",
        ),
        ("karel.maze", {"method": "pomp", "options": {"retrieval": "best"}}, "one of full"),
        ("karel.maze", {"method": "pomp", "options": {"selector": "a.b"}}, "only in Python"),
        ("karel.maze", {"method": "pomp", "options": {"programs": "no.karel"}}, "cannot read"),
        ("karel.maze", {"method": "leaps", "options": {"embedding": 3}}, "`dimensions`"),
        ("karel", {"method": "pomp"}, "any policy would do"),
    ],
)
def test_synthesize_rejects_invalid_arguments_for_method(spec, arguments, message):
    with pytest.raises(InputError, match=message):
        synthesize(spec, **arguments)


def test_missing_torch_error_names_extra_to_install(monkeypatch):
    monkeypatch.setattr("progverify.api.arguments.find_spec", lambda name: name != "torch")
    with pytest.raises(InputError, match=r"(?s)needs torch.*\[learn\]"):
        synthesize("karel.maze", method="leaps")


@pytest.mark.slow
def test_synthesize_command_loads_modes_from_files(command, tmp_path):
    files = {
        "go-on.karel": "DEF run m( move m)",
        "stop.karel": "DEF run m( turnRight m)",
        "task.spec": "use karel.maze\nproperty p: eventually solved",
    }
    options = ["programs=go-on.karel, stop.karel", "choices=8000", "target=1"]
    flags = [
        "--method",
        "pomp",
        "-o",
        "t.machine",
        "--json",
        *(f"--option={option}" for option in options),
    ]
    process = command("synthesize", "task.spec", *flags, files=files)
    assert (
        process.returncode == 0
        and json.loads(process.stdout)["stages"]["selector"]["mean_return"] > 0
    )
    statements = progverify.load_policy(tmp_path / "t.machine").tree.statements
    assert {statement.name for statement in statements if isinstance(statement, Mode)} >= {
        "go_on",
        "m1",
    }
    assert command("verify", "task.spec", "--policy", "t.machine").returncode == 0
    assert command("export", "t.machine", "--to", "svg", "-o", "t.svg").returncode == 0
    assert "go_on" in (tmp_path / "t.svg").read_text()


def test_learning_plots_contain_expected_labels(tmp_path):
    options = {"searches": 1, "generations": 3, "modes": 2, "calls": 200}
    result = progverify.retrieve_modes("karel.farmer", options=options)
    policy = progverify.load_spec("found.farmer").own_policy()
    scores = {
        factor: progverify.run("karel.farmer", policy, params={"rounds": 10 * factor})
        for factor in (1, 2)
    }
    progverify.write_paths({"$one$": result}, tmp_path / "a.svg")
    progverify.write_horizons({"$one$": scores}, tmp_path / "b.svg")
    programs = progverify.sample_programs(50)
    progverify.write_latents(progverify.load_embedding(), tmp_path / "c.svg", programs)
    for name, label in [("a", "mean cosine"), ("b", "times the horizon"), ("c", "begins with")]:
        assert label in (tmp_path / f"{name}.svg").read_text()
