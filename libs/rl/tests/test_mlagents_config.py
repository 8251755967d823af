import pytest

from rollick.envs import UsageError
from rollick.rl.mlagents import is_mlagents_config, read_options, translate
from rollick.rl.trainer import to_yaml

BALL = """\
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters: {learning_rate: 3e-4, buffer_size: 1.2e4}
    network_settings: {normalize: yes}
    max_steps: 5.0e5
env_settings: {seed: 3}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **flags):
        (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
        return read_options(tmp_path / "a.yaml", flags)

    return read


def test_every_real_config_translates_and_reads_back(shared_data, read):
    files = sorted((shared_data / "unity" / "config").rglob("*.yaml"))
    assert len(files) >= 20
    for file in files:
        assert is_mlagents_config(file)
        options = read_options(file, {"seed": 0})
        assert translate(read(to_yaml(options.to_plain()))) == translate(options)


def test_ppo_keeps_the_details_that_tuning_depends_on(read):
    ball = translate(read(BALL))["behaviors"]["Ball"]
    assert ball["learning_rate"] == {"start": 3e-4, "end": 1e-10, "over": 500_000}
    assert (ball["clip"]["end"], ball["entropy_weight"]["end"]) == (0.1, 1e-5)
    assert (ball["update_every"], ball["learning_stops"]) == (12_000, 500_000)
    assert (ball["normalize_obs"], ball["model"]["action_reach"]) == (True, 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(read, encoding):
    windows = read(f"# Größe\n{BALL}".replace("\n", "\r\n"), encoding)
    assert translate(windows) == translate(read(BALL))


def test_defaults_lie_under_each_behaviour_and_serve_the_unlisted(read):
    options = read("""
        default_settings:
          hyperparameters: {batch_size: 16, learning_rate_schedule: constant}
          max_steps: 100
          even_checkpoints: true
        behaviors:
          A: {reward_signals: {rnd: {encoding_size: 9}}, self_play: {save_steps: 7}}
          B: {trainer_type: sac}
    """)
    a, b, other = map(translate(options)["behaviors"].get, "AB*")
    assert (a["minibatch_size"], a["clip"], a["rewards"]["strength"]) == (16, 0.2, 1)
    assert (a["rewards"]["rnd"]["hidden"], a["self_play"]["team_change"]) == ([9, 9], 35)
    assert (b["algo"], b["minibatch_size"], b["buffer_size"]) == ("sac", 16, 50_000)
    assert (other["learning_stops"], options.of("C").steps_per_checkpoint) == (100, 20)


def test_listing_signals_turns_the_envs_reward_off(read):
    options = read("behaviors: {A: {reward_signals: {curiosity: {strength: 0.02}}}}")
    rewards = translate(options)["behaviors"]["A"]["rewards"]
    assert (rewards["strength"], rewards["curiosity"]["limit"]) == (0, 50)


@pytest.mark.parametrize(
    ("keys", "flags", "expected"),
    [
        ("resume: true, initialize_from: b", {}, (True, None)),
        ("resume: true", {"initialize_from": "b"}, (False, "b")),
        ("initialize_from: b", {"load_model": True}, (True, None)),
        ("", {"resume": True, "initialize_from": "b"}, (True, None)),
    ],
)
def test_resuming_wins_unless_only_its_rival_is_a_flag(read, keys, flags, expected):
    saving = read(f"{BALL}checkpoint_settings: {{{keys}}}", **flags).run.checkpoint_settings
    assert (saving.resume, saving.initialize_from) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("behaviors", "behaviours", "a.yaml: Unknown key 'behaviours'. Did you mean 'behaviors'"),
        ("buffer_size", "bufer_size", "a.yaml, behaviors.Ball.*'hyperparameters.buffer_size'"),
        ("type: ppo", "type: PPO", "trainer_type is 'PPO'.*Did you mean 'ppo'"),
        ("5.0e5", "many", "a.yaml, behaviors.Ball: max_steps is 'many'"),
        ("normalize: yes", "memory: {memory_size: 7}", "memory_size is 7.*multiple of 2"),
        ("normalize: yes", "memory: {sequence_length: 1025}", "at most hyperparameters.batch_size"),
        ("seed: 3", "num_envs: 2", "needs a build"),
        (
            "env_settings: {seed: 3}",
            "environment_parameters: {g: {curriculum: "
            "[{value: 1, completion_criteria: {behavior: Bal}}, {value: 2}]}}",
            "a.yaml: environment_parameters.g.*Did you mean 'Ball'",
        ),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_spelling(read, old, new, message):
    with pytest.raises(UsageError, match=message):
        read(BALL.replace(old, new))


@pytest.mark.parametrize("run_id", ["", ".", "../a", "/a"])
def test_a_run_id_stays_inside_the_results(read, run_id):
    with pytest.raises(UsageError, match="inside results"):
        translate(read(BALL, run_id=run_id))
