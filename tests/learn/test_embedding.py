"""Tests of the grammar mask, the dataset, training, and the embedding file format."""

import json
import pickle

import numpy as np
import pytest

import progverify
from progverify import InputError, parse_policy
from progverify.learn.embedding.assembler import GenomeAssembler
from progverify.learn.embedding.dataset import ProgramExecutor
from progverify.learn.embedding.grammar import GrammarAutomaton, pad_choices
from progverify.learn.embedding.storage import BUNDLED_EMBEDDING_PATH
from progverify.learn.grid_task import GridTask
from progverify.syntax.karel import nodes
from progverify.syntax.karel.printer import format_token_form
from progverify.syntax.traversal import replace_node, walk_nodes
from progverify.synth.grid.search_space import unpack_genome

TINY_OPTIONS = {
    "programs": 300,
    "tokens": 14,
    "dimensions": 8,
    "width": 32,
    "batch": 64,
    "rate": 0.02,
}
LAMPS_SPEC = """
param height = 1
param width = 4
grid lamp[r, c] = false
state place in 0..3
start { choose cells r, c where true: lamp[r, c] = true }
perception isLit = lamp[0, place]
action hop { place = mod(place + 1, 4) }
action flip { lamp[0, place] = not isLit }
solved when all(r, c: lamp[r, c])
"""


@pytest.fixture(scope="module")
def embedding():
    return progverify.load_embedding()


@pytest.fixture(scope="module")
def executor():
    task = GridTask.from_spec(progverify.load_spec("karel.playground"), 45, 0)
    return ProgramExecutor(task, GrammarAutomaton(nodes.ACTIONS, nodes.PERCEPTIONS, 45))


@pytest.mark.parametrize("max_length", [8, 11, 45])
def test_generated_programs_fit_max_length_and_assemble_as_parsed(executor, max_length):
    grammar = GrammarAutomaton(nodes.ACTIONS, nodes.PERCEPTIONS, max_length)
    rng = np.random.default_rng(0)
    choices = grammar.generate_programs(
        400, lambda _, allowed: (rng.random(allowed.shape) * allowed).argmax(1)
    )
    programs = [grammar.decode_program(row) for row in choices]
    for program, genome in zip(programs, executor.assembler(choices), strict=True):
        assert unpack_genome(genome)[1:-1] == executor.task.space.encode_statements(program.body)
    assert len(set(programs)) > 100
    assert max(len(grammar.expand_choices(row)) for row in choices) == max_length


@pytest.mark.parametrize("max_length", [12, 13, 30])
def test_grammar_counts_a_perception_with_an_argument_as_four_tokens(max_length):
    grammar = GrammarAutomaton(["left", "forward"], ["front(lava)", "front(e)"], max_length)
    rng = np.random.default_rng(0)
    choices = grammar.generate_programs(
        200, lambda _, allowed: (rng.random(allowed.shape) * allowed).argmax(1)
    )
    programs = [grammar.decode_program(row) for row in choices]
    texts = [" ".join(grammar.expand_choices(row)) for row in choices]
    assert max(len(text.split()) + 3 * text.count("front(") for text in texts) == max_length
    # The shortest program with a condition has 13 tokens.
    has_condition = any("front h( e h)" in format_token_form(program) for program in programs)
    assert has_condition == (max_length >= 13)
    grammar = GrammarAutomaton(grammar.actions, grammar.perceptions, 2 * max_length)
    encoded = pad_choices([grammar.encode_program(program) for program in programs])
    assert [grammar.decode_program(row) for row in encoded] == programs


def test_assembler_rejects_a_world_that_lacks_a_value_of_a_perception():
    grammar = GrammarAutomaton(["forward"], ["front(lava)"], 20)
    with pytest.raises(InputError, match=r"`front\(lava\)`, which the spec lacks") as error:
        GenomeAssembler(grammar, ["forward"], ["front(door)"])
    assert "the spec's are front(door)" in error.value.hint


def test_grammar_mask_allows_every_sampled_program(executor):
    programs = [policy.tree for policy in progverify.sample_programs(300, seed=1)]
    choices = pad_choices([executor.grammar.encode_program(program) for program in programs])
    assert np.take_along_axis(executor.grammar.compute_masks(choices), choices[..., None], 2).all()
    assert [executor.grammar.decode_program(row) for row in choices] == programs


def test_sample_programs_is_deterministic_and_has_no_duplicates():
    first, repeated, other = (
        [policy.tree for policy in progverify.sample_programs(200, seed=seed)] for seed in (3, 3, 4)
    )
    assert first == repeated != other
    assert len(set(first)) == 200
    assert {type(node) for node in walk_nodes(tuple(first))} >= {
        nodes.While,
        nodes.If,
        nodes.Repeat,
    }


def test_sampled_episodes_cover_every_branch(executor):
    """Replacing the body of a branch with marker actions must change some trace."""
    dataset = executor.sample_dataset(150, 0)
    marker_actions = (nodes.ActionCall("putMarker"), nodes.ActionCall("pickMarker"))
    changed_count = branch_count = 0
    for choices, episodes in zip(dataset.choices, dataset.episodes, strict=True):
        program = executor.grammar.decode_program(choices)
        for branch in (
            node for node in walk_nodes(program) if isinstance(node, nodes.If | nodes.While)
        ):
            other = replace_node(program, branch, type(branch)(branch.condition, marker_actions))
            if (
                len(format_token_form(other).split()) <= 45
                and branch.body[:1] != marker_actions[:1]
            ):
                rows = pad_choices(
                    [executor.grammar.encode_program(variant) for variant in (program, other)]
                )
                original_actions, modified_actions = executor.record_actions(
                    rows, np.tile(episodes, (2, 1))
                )
                changed_count, branch_count = (
                    changed_count + (original_actions != modified_actions).any(),
                    branch_count + 1,
                )
    # Only a prefix of each trace is recorded, and a branch may first be taken after it.
    assert branch_count > 100 and changed_count > 0.95 * branch_count


def test_coverage_fails_for_program_with_dead_branch(executor):
    expected_coverage = {
        "IF c( frontIsClear c) i( move i)": True,
        "putMarker IF c( markersPresent c) i( move i)": False,
        "WHILE c( frontIsClear c) w( turnLeft turnRight w)": True,
        "WHILE c( markersPresent c) w( IF c( noMarkersPresent c) i( move i) w)": False,
    }
    rows = pad_choices(
        [
            executor.grammar.encode_program(parse_policy(f"DEF run m( {text} m)").tree)
            for text in expected_coverage
        ]
    )
    assert executor._select_covering_episodes(rows, np.random.default_rng(0))[1].tolist() == list(
        expected_coverage.values()
    )


@pytest.mark.parametrize("sigma", [0, 1, 30, 1e30])
def test_decode_returns_runnable_program_for_any_vector(embedding, sigma):
    programs = embedding.decode(sigma * np.random.default_rng(0).standard_normal((200, 64)))
    assert len(progverify.run_many("karel.playground", programs, episodes=1).mean_return) == 200


def test_bundled_embedding_reconstructs_unseen_programs(embedding):
    programs = progverify.sample_programs(300, seed=2**40)
    decoded = embedding.decode(embedding.encode(programs))
    assert (
        np.mean(
            [
                original.tree == reconstructed.tree
                for original, reconstructed in zip(programs, decoded, strict=True)
            ]
        )
        > 0.9
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda embedding: embedding.decode([[1, 2]]), "rows of 64"),
        (lambda embedding: embedding.decode(np.full((1, 64), np.nan)), "finite"),
        (
            lambda embedding: embedding.encode([parse_policy("DEF run m( jump m)")]),
            "does not know `jump`",
        ),
        (
            lambda embedding: embedding.encode([parse_policy(f"DEF run m( {'move ' * 50} m)")]),
            "54 tokens",
        ),
        (lambda embedding: embedding.encode([parse_policy("u = 1")]), "not a Karel program"),
    ],
)
def test_embedding_rejects_invalid_vectors_and_programs(embedding, call, message):
    with pytest.raises(InputError, match=message):
        call(embedding)


@pytest.mark.slow
def test_training_on_custom_world_improves_fidelity_and_leaps_solves_it(tmp_path):
    spec, path = progverify.parse_spec(LAMPS_SPEC), tmp_path / "lamps.safetensors"
    options = TINY_OPTIONS | {"tokens": 20}
    before = progverify.train_embedding(path, spec, options=options | {"steps": 1}, jobs=1).fidelity
    after = progverify.train_embedding(
        path, spec, options=options | {"steps": 200}, jobs=1
    ).fidelity
    assert after["reconstruction"] > before["reconstruction"] + 0.05
    assert after["behaviour_match"] > before["behaviour_match"] + 0.2
    assert after["action_accuracy"] > before["action_accuracy"] + 0.1
    goal_spec = progverify.parse_spec(LAMPS_SPEC + "property lights: eventually solved")
    assert progverify.synthesize(goal_spec, method="leaps", options={"embedding": path}).certified
    with pytest.raises(InputError, match="uses the action `move`, which the spec lacks"):
        progverify.synthesize(goal_spec, method="leaps")


@pytest.mark.slow
def test_leaps_solves_a_minigrid_room_with_an_embedding_of_its_vocabulary(tmp_path):
    spec = progverify.parse_spec(
        "use minigrid\nparam size = 8\n"
        "start { goal_row = 6; goal_col = 6; choose row in 1..5, col in 1..5 }\n"
        "property arrives: eventually solved"
    )
    path, options = tmp_path / "room.safetensors", TINY_OPTIONS | {"tokens": 20, "steps": 100}
    embedding = progverify.train_embedding(path, spec, options=options, jobs=1)
    assert "front_object_type(lava)" in progverify.load_embedding(path).network.shape.perceptions
    progverify.write_latents(embedding, tmp_path / "latents.png")
    result = progverify.synthesize(spec, method="leaps", options={"embedding": path}, jobs=1)
    assert result.certified and result.mean_return == 1


def test_interrupted_training_resumes_to_identical_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("progverify.api.embedding._CHECKPOINT_SECONDS", -1)
    uninterrupted_path, resumed_path, steps = tmp_path / "uninterrupted", tmp_path / "resumed", []

    def run_training(path, progress=None, **overrides):
        options = TINY_OPTIONS | {"steps": 8} | overrides
        progverify.train_embedding(path, options=options, jobs=1, progress=progress)

    def interrupt_training(epoch):
        if epoch.step == 5:
            raise KeyboardInterrupt

    run_training(uninterrupted_path)
    with pytest.raises(KeyboardInterrupt):
        run_training(resumed_path, interrupt_training)
    assert not resumed_path.exists()
    with pytest.raises(InputError, match="is from a training with steps 8"):
        run_training(resumed_path, steps=9)
    run_training(resumed_path, lambda epoch: steps.append(epoch.step))
    assert steps == [6, 7, 8]
    assert resumed_path.read_bytes() == uninterrupted_path.read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "uninterrupted"]


@pytest.mark.slow
def test_training_on_custom_programs_learns_their_structure(tmp_path):
    programs = [parse_policy(f"DEF run m( REPEAT R={count} r( move r) m)") for count in range(20)]
    embedding = progverify.train_embedding(
        tmp_path / "e", programs=programs, options=TINY_OPTIONS | {"steps": 40}
    )
    assert all(
        isinstance(policy.tree.body[0], nodes.Repeat) for policy in embedding.decode(np.eye(8))
    )


class FileCreatingPickle:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("create_content", "message"),
    [
        (lambda: pickle.dumps(FileCreatingPickle()), "not an embedding"),
        (lambda: BUNDLED_EMBEDDING_PATH.read_bytes()[:-100], "truncated"),
        (lambda: b"", "not an embedding"),
        (
            lambda: BUNDLED_EMBEDDING_PATH.read_bytes().replace(b'"format":1', b'"format":2'),
            "format",
        ),
        (
            lambda: BUNDLED_EMBEDDING_PATH.read_bytes().replace(b'"width":128', b'"width":129'),
            "do not match",
        ),
        (lambda: BUNDLED_EMBEDDING_PATH.read_bytes().replace(b'"move"', b'"m) x"'), "actions"),
        (lambda: BUNDLED_EMBEDDING_PATH.read_bytes().replace(b'"move"', b'"else"'), "else"),
    ],
)
def test_load_embedding_rejects_invalid_file_without_executing_it(
    tmp_path, monkeypatch, create_content, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "e").write_bytes(create_content())
    with pytest.raises(InputError, match=message):
        progverify.load_embedding("e")
    assert not (tmp_path / "unpickled").exists()


def test_embed_command_writes_embedding_and_rejects_bad_arguments(command, tmp_path):
    options = [f"--option={name}={value}" for name, value in (TINY_OPTIONS | {"steps": 2}).items()]
    process = command("embed", "-o", "e.safetensors", "--json", *options)
    assert process.returncode == 0 and json.loads(process.stdout)["step"] == 2
    assert progverify.load_embedding(tmp_path / "e.safetensors").dimensions == 8
    for flags, message in [(["--option", "step=1"], "steps"), (["cartpole"], "not a grid world")]:
        process = command("embed", "-o", "f", *flags)
        assert process.returncode == 2 and message in process.stderr


@pytest.mark.parametrize("device", ["abacus", "cuda:99", "meta"])
def test_train_embedding_rejects_unusable_device(tmp_path, device):
    with pytest.raises(InputError, match=f"cannot use the device `{device}`"):
        progverify.train_embedding(tmp_path / "e", device=device)
