import gc
from collections import Counter, defaultdict
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rollick.envs import BatchEnv, Behavior, Decisions, EnvFactory, Steps, UsageError, import_object
from rollick.envs.testing import Clock, Crowd, TwoStep
from rollick.rl import Policy, PolicyMap, RolloutWorker, SampleBatch, ScriptedPolicy, Trainer
from rollick.rl.capture import _captured
from rollick.rl.checkpoint import Checkpoint
from rollick.rl.evaluation import evaluate
from rollick.rl.policy import RandomPolicy

TIC_TAC_TOE = "pettingzoo:classic/tictactoe-v3"
SMALL = dict(seed=0, num_envs=2, rollout_steps=8, minibatch_size=16, epochs=1, eval_every=0)
ADVERSARY = "mpe2:mpe/simple_adversary-v3"


class Always(ScriptedPolicy):
    def __init__(self, observation_space, action_space, action=0):
        super().__init__(observation_space, action_space, action=action)
        self.action = action

    def choose(self, obs, mask):
        return self.action


class Telltale(Crowd):
    """Pays each agent its action, and reports an agent that changes it within a game."""

    def __init__(self, n=2, length=4):
        super().__init__(n, length)

    def _start(self):
        super()._start()
        self.first = {}

    def step(self, actions):
        obs, _, *rest, infos = super().step(actions)
        for name, action in actions.items():
            infos[name]["changed"] = self.first.setdefault(name, action) != action
        return obs, {name: float(action) for name, action in actions.items()}, *rest, infos


def certain(action):
    """A learned policy for Telltale that always takes one action."""
    policy = Policy(Box(0, 1, (4,)), Discrete(2))
    policy.network.dense[-1].bias.data[action] = 99
    return policy


def small(env=Telltale, **settings):
    return Trainer(env, **SMALL | settings)


def state(trainer):
    algorithms = {name: trainer._roster.algorithm(name) for name in trainer.trainable}
    found = {name: one.get_weights() for name, one in trainer.policies.items()}
    return found, {
        k: {n: t.numpy().copy() for n, t in one.state_dict().items()}
        for k, one in algorithms.items()
    }


def by_parity(agent, ids=("default", "default")):
    return ids[(agent.game + int(agent.name[-1])) % 2]


def transitions(make_env, policies, cuts):
    """Return each agent's first transitions, from a deterministic game cut up as asked."""
    worker, found = RolloutWorker(make_env(), policies, explore=False), defaultdict(list)
    worker.reset(0)
    for steps in cuts:
        for name, batch in worker.sample(steps).batches.items():
            for row in range(len(batch)):
                keys = "rewards", "terminated", "truncated", "t", "obs", "next_obs"
                found[name, batch["agents"][row]].append(
                    [batch[key][row].tobytes() for key in keys]
                )
    return {key: rows[:5] for key, rows in found.items()}


GAMES = {
    "turns": (TIC_TAC_TOE, {"player_1": "a", "player_2": "b"}),
    "coming and going": (
        partial(Crowd, 3, 6, joining=0.6, leaving=0.3),
        {"agent_0": "a", "*": "b"},
    ),
}


@pytest.mark.parametrize("game", GAMES)
def test_what_each_policy_gets_does_not_depend_on_where_rollouts_are_cut(game):
    make_env, mapping = partial(EnvFactory(GAMES[game][0]), 2), GAMES[game][1]
    (spaces,) = make_env().behaviors.values()
    players = {one: Policy(spaces.observation_space, spaces.action_space) for one in "ab"}
    wanted = transitions(make_env, PolicyMap(players, mapping), [100])
    for cuts in np.random.default_rng(0).integers(1, 9, (10, 9)).tolist():
        assert transitions(make_env, PolicyMap(players, mapping), [*cuts, 100]) == wanted


def test_in_a_turn_based_game_the_losers_last_move_gets_the_loss():
    env = EnvFactory(TIC_TAC_TOE)(4)
    spaces = env.behaviors["player"].observation_space, env.behaviors["player"].action_space
    players = {"player_1": RandomPolicy(*spaces), "player_2": Policy(*spaces)}
    rollout = RolloutWorker(env, PolicyMap(players, {one: one for one in players})).sample(600)
    first, second = (rollout.episodes[name].returns for name in players)
    assert (first == -second).all()
    assert set(second) == {-1, 0, 1}
    batch = rollout.batches["player_2"]
    assert not batch["rewards"][~batch["terminated"]].any()
    assert Counter(batch["rewards"][batch["terminated"]]) == Counter(second)


def test_by_default_each_behaviour_has_a_policy_and_any_may_use_another_algorithm(tmp_path):
    dqn = {"algo": "dqn", "learning_starts": 0, "rollout_steps": 3, "buffer_size": 999}
    trainer = small(
        ADVERSARY, rollout_steps=12, policies={"adversary": dqn}, eval_every=10**6, out=tmp_path
    )
    result = trainer.train(96)
    assert set(trainer.policies) == set(trainer.trainable) == {"adversary", "agent"}
    # PPO learns from every fourth of DQN's rollouts, and two of the three agents are its own.
    assert result.gradient_steps == 96 // 3 // 4 + 4
    assert {"adversary/q_mean", "agent/entropy", "eval/return_mean"} <= set(trainer.history[-1])
    with pytest.raises(UsageError, match="Choose one: adversary, agent"):
        Policy.load(tmp_path)
    assert Policy.load(tmp_path, policy_id="adversary").observation_space.shape == (8,)
    resumed = Trainer.load(tmp_path)
    np.testing.assert_equal(state(resumed), state(trainer))
    assert resumed._roster.algorithm("adversary").config.gamma == 0.99


def test_frozen_and_scripted_policies_play_and_do_not_learn(tmp_path):
    small(out=tmp_path / "old").train(16)
    policies = {
        "old": {"frozen": tmp_path / "old"},
        "rule": {"scripted": Always, "kwargs": {"action": 1}},
    }
    mapping = {"agent_1": "old", "agent_2": "rule"}
    trainer = small(partial(Telltale, 3), policies=policies, mapping=mapping, rollout_steps=12)
    before = trainer.policy.get_weights()
    assert trainer.train(48).episodes == 4
    np.testing.assert_equal(
        trainer.policies["old"].get_weights(), Policy.load(tmp_path / "old").get_weights()
    )
    assert trainer.trainable == ("default",)
    assert any((one != before[name]).any() for name, one in trainer.policy.get_weights().items())


@pytest.mark.parametrize("how", [{}, {"workers": 2}, {"workers": 2, "asynchronous": True}])
def test_a_policy_added_from_a_callback_acts_with_its_weights_and_episodes_keep_theirs(how):
    seen = []

    def swap(trainer, metrics):
        """Replace the policy that plays agent 1 with its opposite, under the same id."""
        if len(seen) % 8 == 4:
            trainer.remove_policy("x", mapping={})
            trainer.add_policy("x", certain(len(seen) // 8 % 2), mapping={"agent_1": "x"})

    with small(partial(Telltale, 2, 5), learning_rate=0, rollout_steps=6, **how) as trainer:
        trainer.policy.set_weights(certain(0).get_weights())
        trainer.add_policy("x", certain(1), mapping={"agent_1": "x"})
        sample = trainer._worker.sample
        trainer._worker.sample = lambda steps: seen.append(sample(steps)) or seen[-1]
        trainer.callbacks.append(swap)
        trainer.train(12 * 20)
    ended = [(n, one) for n, rollout in enumerate(seen) for one in rollout.episodes.values()]
    assert not any(one.stats["changed"].any() for _, one in ended if len(one))
    for n, rollout in enumerate(seen):
        assert set(rollout.batches) <= {"default"}
        wanted = 5 * ((n + 4) // 8 % 2 == 0)
        assert "x" not in rollout.episodes or (rollout.episodes["x"].returns == wanted).all()
    assert sum(len(rollout.episodes.get("x", ())) for rollout in seen[12:])


def test_evaluation_has_an_added_policy_too():
    trainer = small(eval_every=16, learning_rate=0)
    trainer.train(16)
    trainer.add_policy("ones", certain(1), mapping={"*": "ones"}, trainable=["ones"])
    trainer.train(16)
    assert trainer.history[-1]["eval/return_mean"] == 4
    assert trainer.policy is trainer.policies["ones"]


def test_a_function_is_asked_once_an_episode_and_agents_in_a_game_share_its_number():
    asked = []
    players = {one: Always(Box(0, 1, (4,)), Discrete(2), n) for n, one in enumerate("ab")}
    policies = PolicyMap(players, lambda agent: asked.append(agent) or by_parity(agent, "ab"))
    played = evaluate(policies, EnvFactory(Telltale)(4), 20)
    assert played.returns.reshape(20, 2).sum(axis=1).tolist() == [4] * 20
    assert 3 < played.returns[::2].sum() / 4 < 17
    assert set(Counter(agent.game for agent in asked).values()) == {2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.add_policy("default"), "already"),
        (lambda t: t.add_policy(""), "printable"),
        (lambda t: t.add_policy("b", mapping={"agent_0": "c"}), "needs the policy 'c'"),
        (lambda t: t.add_policy("b", mapping=lambda agent: "bc"[agent.game % 2]), "policy 'c'"),
        (lambda t: t.add_policy("b", mapping={"agent0": "b"}), "Did you mean 'agent_0'"),
        (lambda t: t.add_policy("b", trainable=["b", "defualt"]), "Did you mean 'default'"),
        (lambda t: t.add_policy("b", scripted="random", trainable=["b"]), "cannot be trained"),
        (lambda t: t.add_policy("b", Policy(Discrete(2), Discrete(2))), "cannot play"),
        (lambda t: t.add_policy("b", certain(0), algo="dqn", trainable=["b"]), "not of the kind"),
        (lambda t: t.add_policy("b", algo="td3"), "discrete"),
        (lambda t: t.add_policy("b", num_envs=3), "whole run"),
        (lambda t: t.add_policy("b", epohcs=3), "policies.b: Unknown key"),
        (lambda t: t.remove_policy("c"), "no policy 'c'"),
        (lambda t: t.remove_policy("a"), "needs the policy 'a'"),
        (lambda t: t.remove_policy("a", mapping={}, trainable=["a"]), "names the policy 'a'"),
        (lambda t: t.remap(trainable=[]), "one policy or more"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(change, message):
    trainer = small(policies=["a"], mapping={"agent_1": "a"})
    before = trainer._snapshot().checkpoint.checksum
    with pytest.raises(UsageError, match=message):
        change(trainer)
    assert trainer._snapshot().checkpoint.checksum == before
    assert trainer.train(16).steps == 16


def test_a_checkpoint_restores_added_policies_the_mapping_and_who_learns(tmp_path):
    (tmp_path / "rules.py").write_text(
        "from rollick.rl import ScriptedPolicy\n"
        "class Ones(ScriptedPolicy):\n    def choose(self, obs, mask): return 1\n"
        "def pick(agent, ids): return ids[agent.game % len(ids)]\n"
    )
    pick, run = import_object(f"{tmp_path}/rules.py:pick"), tmp_path / "run"
    trainer = small(out=run, policies=["gone"])
    trainer.train(16)
    trainer.remove_policy("gone")
    trainer.add_policy("../then", trainer.policy)
    trainer.add_policy("rule", scripted=f"{tmp_path}/rules.py:Ones")
    ids = ["default", "../then", "rule", "default/q"]
    trainer.add_policy(
        "default/q", algo="dqn", learning_starts=0, rollout_steps=8, mapping=partial(pick, ids=ids)
    )
    trainer.train(64)
    resumed = Trainer.load(run, env=Telltale)
    assert (list(resumed.policies), resumed.trainable) == (ids, ("default", "default/q"))
    trainer._record._own = None
    for one in (trainer, resumed):
        one.train(64)
    np.testing.assert_equal(state(resumed), state(trainer))
    found = Policy.load(run, policy_id="../then").get_weights()
    np.testing.assert_equal(found, trainer.policies["../then"].get_weights())
    assert {path.name for path in tmp_path.iterdir()} <= {"run", "rules.py", "__pycache__"}


def test_a_mapping_with_no_path_is_asked_for_again(tmp_path):
    def mapping(agent):
        return "b"

    trainer = small(out=tmp_path)
    trainer.add_policy("b", mapping=mapping)
    trainer.train(16)
    with pytest.raises(UsageError, match=r"mapping.*Pass it again"):
        Trainer.load(tmp_path, env=Telltale)
    assert Trainer.load(tmp_path, env=Telltale, mapping=mapping).train(16).steps == 32


def live_policies():
    gc.collect()
    return sum(type(one) is Policy for one in gc.get_objects())


def test_a_thousand_policies_take_bounded_memory_and_all_come_back(tmp_path):
    before = live_policies()
    trainer = small(max_loaded_policies=5, **{"model.hidden": []})
    for n in range(1000):
        trainer.policy.network.dense[-1].bias.data[0] = n
        trainer.add_policy(f"p{n}", trainer.policy)
    trainer.remap(lambda agent: f"p{agent.game % 1000}")
    trainer.train(160)
    trainer.remap({})
    trainer.save(tmp_path)
    assert live_policies() - before <= 5 + 1 + 2
    assert len(Checkpoint.read(tmp_path).tensors) < 30
    resumed = Trainer.load(tmp_path, env=Telltale)
    assert [resumed.policies[f"p{n}"].network.dense[-1].bias[0] for n in (0, 555)] == [0, 555]


def test_learners_that_go_to_disk_learn_as_those_that_stay(tmp_path):
    def trained(loaded, **options):
        mapping = partial(by_parity, ids=("a", "b"))
        trainer = small(policies=["a", "b"], mapping=mapping, max_loaded_policies=loaded, **options)
        trainer.train(64)
        return trainer

    first = trained(1, out=tmp_path)
    assert len(first._roster.algorithms) == 1
    resumed = Trainer.load(tmp_path, env=Telltale, mapping=first.config.mapping)
    whole = trained(9)
    for trainer in (resumed, whole):
        trainer.train(64)
    np.testing.assert_equal(state(resumed), state(whole))


def test_policies_of_one_architecture_share_a_capture_and_keep_their_own_weights(monkeypatch):
    policies, obs = [certain(n % 2) for n in range(3)], np.zeros((3, 4), np.float32)
    policies[0].get_actions(obs)
    monkeypatch.setattr(_captured, "trace", None)
    assert [policy.get_actions(obs).action[0] for policy in policies] == [0, 1, 0]
    policies[2].set_weights(policies[1].get_weights())
    assert [policy.get_actions(obs).action[0] for policy in policies] == [0, 1, 1]


def test_a_policy_that_is_absent_from_a_rollout_leaves_no_nan():
    trainer = small(TwoStep, policies=["idle"])
    result = trainer.train(32)
    assert (result.gradient_steps, trainer.trainable) == (2, ("default", "idle"))
    assert not any(name.startswith("idle") for name in trainer.history[-1])


class Latecomer(BatchEnv):
    """Two teams of one behaviour, and from the third step another behaviour."""

    def __init__(self):
        self.behaviors = dict.fromkeys(["A?team=0", "A?team=1"], Behavior(Discrete(1), Discrete(2)))

    def reset(self, seed=None):
        self.time = 0
        return self.step({})

    def step(self, actions):
        self.time += 1
        if self.time == 3:
            self.behaviors["B?team=0"] = Behavior(Discrete(1), Discrete(5))
        one = np.zeros(1, np.int64)
        shared = {"group_rewards": np.full(1, 2.0)}
        return {name: Steps(Decisions(one, one, np.ones(1), **shared)) for name in self.behaviors}


def test_teams_share_a_policy_and_a_late_behaviour_gets_its_own(tmp_path):
    trainer = small(Latecomer, num_envs=1, rollout_steps=30, out=tmp_path)
    trainer.train(60)
    assert {name: one.action_space.n for name, one in trainer.policies.items()} == {
        "default": 2,
        "B": 5,
    }
    assert "B/loss" in trainer.history[-1]
    np.testing.assert_equal(state(Trainer.load(tmp_path, env=Latecomer)), state(trainer))
    assert Trainer.load(tmp_path, env=Latecomer).train(30).steps > 60


def test_team_columns_tell_who_acted_together_and_in_what_state():
    env = EnvFactory(TwoStep)(3)
    policy = Policy(Box(0, 1, (5,)), Discrete(2))
    batch = RolloutWorker(env, policy, teams=True).sample(24).batches["default"]
    together = Counter(zip(batch["groups"], batch["ticks"], strict=True))
    assert (len(together), set(together.values())) == (12, {2})
    np.testing.assert_equal(batch["world_states"], batch["obs"][:, :3])
    np.testing.assert_equal(batch["next_world_states"], batch["next_obs"][:, :3])


def test_batches_from_before_an_envs_first_mask_merge_with_later_ones():
    early, late = SampleBatch(agents=[0, 1]), SampleBatch(agents=[0], masks=[[False, True]])
    assert SampleBatch.merge([early, late])["masks"].tolist() == [[1, 1], [0, 1], [1, 1]]


def test_a_single_agent_run_can_add_policies_too():
    trainer = small(partial(Clock, 4))
    trainer.add_policy("new", mapping={"default": "new"}, trainable=["new"])
    assert trainer.train(32).gradient_steps == 2


def test_a_slow_learner_is_due_by_steps_even_if_one_env_step_outgrows_a_quick_ones_round():
    dqn = {"algo": "dqn", "rollout_steps": 1, "buffer_size": 99}
    settings = {"policies": {"q": dqn}, "mapping": {"agent_0": "q"}, "rollout_steps": 100}
    trainer = small(partial(Crowd, 50), **settings, minibatch_size=999)
    assert trainer.train(600).gradient_steps == 3


def test_a_policy_stops_changing_once_frozen_though_its_rollouts_are_still_on_their_way():
    with small(policies=["b"], mapping={"agent_1": "b"}, workers=1, asynchronous=True) as trainer:
        trainer.train(64)
        trainer.remap(trainable=["default"])
        before = trainer.policies["b"].get_weights()
        trainer.train(64)
    np.testing.assert_equal(trainer.policies["b"].get_weights(), before)


def test_a_frozen_q_learner_plays_without_its_exploration():
    trainer = small(mapping={"agent_1": "q"}, policies={"q": {"algo": "dqn", "buffer_size": 99}})
    trainer.policies["q"].network.dense[-1].bias.data[2] = 99
    trainer.remap(trainable=["default"])
    trainer.train(16)
    assert trainer.rollout.episodes["q"].returns.tolist() == [4, 4]


def test_an_added_policy_starts_anew_but_keeps_the_envs_clipping(tmp_path):
    small(out=tmp_path).train(16)
    trainer = small(init_from=tmp_path, **{"rewards.clip": 1})
    trainer.add_policy("q", algo="dqn", buffer_size=99)
    assert trainer._roster.algorithm("q").config.rewards.clip == 1
    with pytest.raises(UsageError, match="cannot resume as DQN"):
        Trainer.load(tmp_path, env=Telltale, algo="dqn")
