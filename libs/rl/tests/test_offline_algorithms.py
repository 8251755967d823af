import logging

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from rollick.envs import EnvFactory, UsageError
from rollick.envs.testing import AnySpaces
from rollick.rl import Policy, SampleBatch, Trainer, evaluate
from rollick.rl.execution import ReplayBuffer, ReplayMix
from rollick.rl.offline import (
    DatasetReader,
    Description,
    InputConfig,
    InputReader,
    ParquetWriter,
    whole_episodes,
)
from rollick.rl.offline.estimation import estimate_value
from rollick.rl.offline.recording import Recorder

SMALL = {"model.hidden": [16], "minibatch_size": 64, "seed": 0}
OFFLINE = ["bc", "marwil", "iql", "cql"]


def one_step_episodes(actions, rewards, obs=None):
    zeros = np.zeros(len(actions), int)
    obs = zeros if obs is None else obs
    return SampleBatch(
        obs=obs, next_obs=obs, actions=actions, rewards=rewards, terminated=zeros == 0,
        truncated=zeros == 1, agents=zeros, t=zeros,
    )  # fmt: skip


def saved(folder, batch, description=None):
    with ParquetWriter(folder) as writer:
        writer.write(batch, description=description)
    return folder


def read(folder):
    return SampleBatch.concat(list(DatasetReader(folder)))


@pytest.fixture(autouse=True)
def one_thread_and_everything_is_captured(caplog):
    # On a busy machine, eager PyTorch's threads would spend their time waiting for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    assert not [one for one in caplog.get_records("call") if one.levelno >= logging.WARNING]


@pytest.mark.parametrize(("algo", "expected"), [("bc", 0), ("marwil", 2), ("iql", 2), ("cql", 2)])
def test_cloning_takes_the_commonest_action_and_the_others_the_best_one(tmp_path, algo, expected):
    actions = np.repeat([0, 1, 2], [50, 20, 30])
    data = saved(tmp_path, one_step_episodes(actions, 3.0 * (actions == 2) - 5))
    spaces = {"action_space": Discrete(4)}
    with Trainer({"algo": algo, "input": data}, steps=1500, **spaces, **SMALL) as trainer:
        assert trainer.train().gradient_steps == 1500
    # The fourth action was never tried, and an untrained value of 0 would make it the best.
    assert trainer.policy.get_action(0).action == expected


def test_iql_values_a_state_at_an_expectile_of_its_actions(tmp_path):
    data = saved(tmp_path, one_step_episodes(np.array([0, 1]), np.array([0.0, 1.0])))
    with Trainer(
        {"algo": "iql", "input": data}, steps=2000, tau=0.1, expectile=0.8, **SMALL
    ) as run:
        run.train()
    critic = run.algorithm.value
    assert critic.dense(torch.ones(1, 1)).item() == pytest.approx(0.8, abs=0.03)


def test_continuous_actions_are_learned_in_the_envs_units(tmp_path):
    obs = np.linspace(-1, 1, 200)[:, None]
    data = saved(tmp_path, one_step_episodes(0.8 * obs, obs[:, 0], obs), Description())
    settings = {"algo": "bc", "input": data, "steps": 500, **SMALL}
    space = {"type": "Box", "low": [-10], "high": [10]}
    with pytest.raises(UsageError, match="action_units"):
        Trainer(settings, action_space=space)
    with Trainer(settings, action_space=space, input_config={"action_units": "normalized"}) as run:
        run.train()
    assert run.policy.get_action([0.5]).action == pytest.approx([4], abs=0.3)


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    spaces = {
        "observation_space": Dict(x=Box(-1, 1, (3,)), cell=Discrete(3)),
        "action_space": Dict(go=Box(0, 5, (2,)), keys=MultiDiscrete([2, 3])),
    }
    env = {"env": lambda: AnySpaces(**spaces, masks=True), "eval_episodes": 1}
    folder = tmp_path_factory.mktemp("nested")
    with Trainer(env, output=folder, num_envs=2, rollout_steps=64, capture=False) as trainer:
        trainer.train(256)
        assert len(read(folder)) == 256
    return env, folder


@pytest.mark.parametrize("memory", [None, "gru"])
@pytest.mark.parametrize(
    "algo", [*OFFLINE, "sac+input", "sac+bc", "ppo+bc", "sac+rewards.gail", "ppo+rewards.gail"]
)
def test_logged_data_composes_with_nested_spaces_masks_and_memory(nested, algo, memory):
    (env, folder), (algo, _, key) = nested, algo.partition("+")
    settings = {key or "input": folder, "model.memory": memory, "model.sequence_length": 3, **SMALL}
    settings |= {"rollout_steps": 4} if key else {"steps": 4}
    settings |= {"learning_starts": 8, "prioritized": True} if algo == "sac" else {}
    settings |= {"burn_in": 1} if algo != "ppo" else {}
    with Trainer(env, algo=algo, capture=memory is None, **settings) as trainer:
        before = trainer.policy.get_weights()
        assert trainer.train(20 if key else 4).gradient_steps >= 4
    after = trainer.policy.get_weights()
    assert all(np.any(before[name] != after[name]) for name in before if "dense.0.w" in name)
    assert trainer.policy.is_masked


@pytest.mark.parametrize("buffer_size", [100, 10_000])
def test_a_resumed_run_equals_an_unbroken_one_even_as_data_streams(tmp_path, buffer_size):
    obs = np.random.default_rng(0).normal(size=(3000, 2))
    data = saved(tmp_path / "data", one_step_episodes(1 * (obs[:, 0] > 0), obs[:, 1], obs))
    settings = {"algo": "iql", "input": data, "steps": 500, "buffer_size": buffer_size, **SMALL}
    with Trainer(settings) as whole, Trainer(settings, out=tmp_path / "run") as half:
        whole.train()
        half.train(250)
    with Trainer.load(tmp_path / "run") as resumed:
        resumed.train()
    np.testing.assert_equal(resumed.policy.get_weights(), whole.policy.get_weights())


def test_a_mix_draws_each_source_in_proportion_and_reaches_all_of_a_large_one(tmp_path):
    policy, rng = Policy(Discrete(1), Discrete(2)), np.random.default_rng(0)
    live = ReplayBuffer(100, policy)
    live.add(one_step_episodes(np.zeros((5, 1)), -np.ones(5)))
    data = saved(tmp_path, one_step_episodes(np.ones(1000, int), np.arange(1000.0)))
    mix = ReplayMix({data: 3, "sampler": 1}, policy, InputConfig(), capacity=200, live=live)
    seen = []
    for done in range(0, 40_000, 100):
        mix.advance(done)
        batch = mix.transitions(mix.draw(100, rng), gamma=1)
        np.testing.assert_array_equal(batch["actions"][:, 0], batch["rewards"][:, 0] >= 0)
        seen += batch["rewards"][:, 0].tolist()
    assert np.mean(np.array(seen) < 0) == pytest.approx(0.25, abs=0.01)
    assert len(set(seen)) == 1001


def test_rows_that_only_seem_to_follow_each_other_are_replayed_as_they_are(tmp_path):
    obs, t = np.random.default_rng(0).permutation(500)[:, None] * 1.0, np.arange(500)
    batch = one_step_episodes(0 * t, obs[:, 0], obs).replace(
        next_obs=obs + 1, terminated=t < 0, t=t
    )
    policy = Policy(Box(0, 500, (1,)), Discrete(2))
    mix = ReplayMix(saved(tmp_path, batch), policy, InputConfig(), capacity=10_000)
    drawn = mix.transitions(mix.draw(10_000, np.random.default_rng(0)), gamma=1)
    np.testing.assert_array_equal(drawn["obs"], drawn["rewards"])
    np.testing.assert_array_equal(drawn["next_obs"], drawn["rewards"] + 1)
    assert len(np.unique(drawn["obs"])) == 500


class AlwaysRight(InputReader):
    def __init__(self, context=None):
        pass

    def __iter__(self):
        obs = np.random.default_rng(0).normal(0, [0.1, 0.5, 0.1, 0.5], size=(500, 4))
        yield one_step_episodes(np.ones(500, int), np.full(500, 100.0), obs)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "dqn", "input": AlwaysRight, "learning_starts": 64, "train_every": 2},
        {"algo": "sac", "bc": AlwaysRight, "rewards.strength": 0, "learning_starts": 64},
        {"bc": AlwaysRight(), "rewards.strength": 0, "rollout_steps": 32},
        {"rewards": {"strength": 0, "gail": AlwaysRight}, "rollout_steps": 16, "gamma": 0},
        {
            "rewards": {"strength": 0, "gail": {"input": AlwaysRight, "use_vail": True}},
            "rollout_steps": 16,
            "gamma": 0,
        },
    ],
    ids=["replay", "sac+bc", "ppo+bc", "gail", "vail"],
)
def test_demonstrations_teach_what_the_env_does_not(settings):
    with Trainer("CartPole-v1", eval_every=0, **SMALL, **settings) as trainer:
        trainer.train(1000 if "algo" in settings else 3000)
    obs = next(iter(AlwaysRight()))["obs"]
    assert trainer.policy.get_actions(obs).action.mean() > 0.95


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"env": "CartPole-v1", "input": "a"}, "Choose bc, marwil"),
        ({"algo": "bc"}, "input must be set"),
        ({"algo": "bc", "input": "absent"}, "no data at"),
        ({"algo": "bc", "input": "a", "learning_starts": 5}, "learning_starts has no meaning"),
        ({"algo": "bc", "input": "a", "action_space": "Discrete(2)"}, "should be a space"),
        ({"algo": "iql", "input": {"a": -1}}, "weight of 0 or more"),
        ({"algo": "sac", "env": "Pendulum-v1", "input": {"a": 1}}, "weight for 'sampler'"),
        ({"algo": "bc", "env": "Acrobot-v1", "input": AlwaysRight}, r"batch 1: obs .*\(4,\)"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(UsageError, match=cause):
        Trainer(settings)


def test_a_recording_holds_just_the_episodes_that_were_scored(tmp_path):
    env = EnvFactory("CartPole-v1")(3)
    policy = Policy(env.behaviors["default"].observation_space, Discrete(2))
    with Recorder(tmp_path, "json") as recorder:
        played = evaluate(policy, env, 7, explore=True, on_batch=recorder.write)
    assert sorted(map(len, whole_episodes(DatasetReader(tmp_path)))) == sorted(played.lengths)


def test_a_policy_is_as_likely_as_its_own_recording_says_though_actions_were_clipped(tmp_path):
    env = EnvFactory("Pendulum-v1", {"max_episode_steps": 10})(4)
    spaces = env.behaviors["default"]
    policy = Policy(spaces.observation_space, spaces.action_space)
    with Recorder(tmp_path) as recorder:
        evaluate(policy, env, 8, explore=True, on_batch=recorder.write)
    assert np.abs(read(tmp_path)["actions"]).max() == 2
    found = estimate_value(policy, tmp_path, explore=True, methods=["is"])
    assert vars(found.methods["is"]) == pytest.approx(vars(found.logged), rel=1e-4)
    with pytest.raises(UsageError, match="greedy continuous"):
        estimate_value(policy, tmp_path, methods=["is"])


@pytest.mark.parametrize("explore", [False, True])
def test_each_estimator_finds_a_policys_value_in_a_small_mdp(tmp_path, explore):
    # Each of three steps pays 1 if the action repeats the state, and the action is the next state.
    rng, count, gamma = np.random.default_rng(0), 4000, 0.9
    actions = (rng.random((count, 3)) < 0.4).astype(int)
    obs, t = np.column_stack([np.zeros(count, int), actions[:, :2]]), np.tile([0, 1, 2], count)
    batch = SampleBatch(
        obs=obs.ravel(), next_obs=actions.ravel(), actions=actions.ravel(), t=t, agents=0 * t,
        rewards=1.0 * (obs == actions).ravel(), terminated=t < 0, truncated=t == 2,
        log_probs=np.log(np.where(actions, 0.4, 0.6)).ravel(),
    )  # fmt: skip
    policy = Policy(Discrete(2), Discrete(2))
    with torch.no_grad():
        policy.network.dense[-1].weight.zero_()
        policy.network.dense[-1].bias.copy_(torch.tensor([0.2, 0.8]).log())
    p = 0.8 if explore else 1
    truth = (1 - p) + (gamma + gamma**2) * (p * p + (1 - p) ** 2)

    data = saved(tmp_path, batch.take(slice(-1)))
    found = estimate_value(policy, data, gamma=gamma, explore=explore, confidence=0.999)
    assert (found.episodes, found.incomplete) == (count - 1, 1)
    assert found.methods["dm"].value == pytest.approx(truth, abs=0.01)
    for name in ("is", "wis", "dr"):
        one = found.methods[name]
        assert one.low - 0.01 <= truth <= one.high + 0.01
        assert one.high - one.low < {"is": 0.6, "wis": 0.25, "dr": 0.02}[name]
