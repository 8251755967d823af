"""QMIX, VDN, MAPPO and MA-POCA: their parts against answers worked by hand, and whole runs."""

import logging

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from rollick.envs import Behavior, EnvFactory, UsageError
from rollick.envs.testing import Crowd, Sacrifice, TwoStep
from rollick.rl import Policy, RolloutWorker, SampleBatch, Trainer
from rollick.rl.algorithms import POCA, POCAConfig, find_algorithm
from rollick.rl.execution import Mixer, TeamCritic, TeamFrames, WaitingRoom

SPACES = Behavior(Box(-1, 1, (2,)), Discrete(3))
CHURN = {"n": 4, "length": 6, "joining": 0.3, "leaving": 0.3}
MEMORY = {"hidden": [8], "memory": "gru", "memory_size": 4, "sequence_length": 2}
MEMORY |= {"attention_size": 8}


def small(algo, **options):
    replayed = {"buffer_size": 999, "learning_starts": 16, "train_every": 16, "burn_in": 1}
    own = replayed if algo in ("qmix", "vdn") else {"epochs": 1}
    usual = {"seed": 0, "num_envs": 2, "workers": 0, "eval_every": 0, "minibatch_size": 32}
    return {"algo": algo, "rollout_steps": 24} | usual | own | options


def rollouts(cuts):
    """Return a policy with memory, and the same games of a changing crowd cut into rollouts."""
    torch.manual_seed(0)
    with EnvFactory(Crowd, CHURN)(2, seed=0) as env:
        (behavior,) = env.behaviors.values()
        config = POCAConfig(env=Crowd, model=MEMORY, capture=False, normalize_obs=False)
        policy = config.make_policy(behavior)
        worker = RolloutWorker(env, policy, teams=True)
        return policy, behavior, [worker.sample(steps).batches["default"] for steps in cuts]


def test_an_agent_that_leaves_early_is_credited_with_what_its_group_earns_later():
    config = POCAConfig(env="none", gamma=0.5, gae_lambda=1, normalize_reward=False)
    poca = POCA(config, config.make_policy(SPACES))
    # Agent 0 leaves at the first step, and misses half of its group's reward. Agent 1 plays on.
    batch = SampleBatch(
        agents=[0, 1, 1],
        groups=[4, 4, 4],
        ticks=[1, 1, 2],
        t=[0, 0, 1],
        rewards=[-1.0, 2.0, 3.0],
        group_rewards=[5.0, 10.0, 20.0],
        terminated=[True, False, True],
        truncated=[False] * 3,
    )
    found = {"values": [7, 8, 16], "next_values": [999, 16, 999], "baselines": [4, 6, 20]}
    found = {name: np.float32(column)[:, None] for name, column in found.items()}
    credited = poca.credited(batch)
    estimates = poca.estimates(credited, found)
    assert credited["rewards"].tolist() == [11, 11, 23]
    assert estimates["targets"][:, 0].tolist() == [11 + 16 / 2, 11 + 23 / 2, 23]
    assert estimates["advantages"].tolist() == [19 - 4, 22.5 - 6, 23 - 20]


def test_a_baseline_knows_the_actions_of_the_others_who_are_present_and_no_more():
    torch.manual_seed(0)
    policy = Policy(Box(-1, 1, (2,)), Dict(gear=Discrete(3), push=Box(-1, 1, (1,))))
    critic, members = TeamCritic(policy, has_baseline=True), torch.randn(1, 3, 64)
    actions = torch.tensor([[[0.5, 0], [-0.5, 1], [0, 2]]])

    def moved_by(agent, part, present):
        other, present = actions.clone(), torch.tensor([present]).float()
        other[0, agent, part] += 1 if agent == 0 else -1
        before, after = (critic.baselines(members, present, one) for one in (actions, other))
        return (before != after).flatten().tolist()

    for part in (0, 1):
        assert moved_by(0, part, [1, 1, 1]) == [False, True, True]
        assert moved_by(2, part, [1, 1, 0]) == [False, False, False]
        assert not moved_by(0, part, [1, 0, 0])[0]
    padded = critic.values(members, torch.tensor([[1.0, 1, 0]]))[:, :2]
    torch.testing.assert_close(padded, critic.values(members[:, [1, 0]], torch.ones(1, 2)).flip(1))


def test_the_mixer_takes_the_size_of_its_weights_and_ignores_empty_slots():
    mixer = Mixer(Policy(SPACES.observation_space, SPACES.action_space), 2).requires_grad_(False)
    for parameter in mixer.parameters():
        parameter.zero_()
    mixer.weigh.bias[:] = torch.tensor([-1, 2])
    mixer.rest[-1].bias[:] = torch.tensor([1, -7, -3, 4, 10])
    mixed = mixer(torch.tensor([[1.0, 2, 50]]), torch.tensor([[1.0, 1, 0]]), [torch.ones(3, 2)])
    assert mixed.item() == pytest.approx(3 * (1 * 3 + 1) + 4 * np.expm1(2 * 3 - 7) + 10)


@pytest.mark.parametrize("state_space", [None, Box(-1, 1, (3,))])
def test_the_mixer_never_falls_as_a_value_rises_and_sees_any_global_state(state_space):
    torch.manual_seed(0)
    mixer = Mixer(Policy(SPACES.observation_space, SPACES.action_space), state_space=state_space)
    values, world = (5 * torch.randn(200, 3)).requires_grad_(), torch.randn(200, 3)
    arguments = values, torch.ones(200, 3), [torch.randn(600, 2)]
    mixed = mixer(*arguments, world)
    mixed.sum().backward()
    assert values.grad.min() >= 0
    assert values.grad.mean() > 0.1
    assert torch.equal(mixed, mixer(*arguments, -world)) == (state_space is None)


def test_a_step_that_a_cut_divides_waits_for_the_rest_of_its_rows():
    def rows(agents, ticks, sizes):
        return SampleBatch(agents=agents, groups=[0] * len(agents), ticks=ticks, team_sizes=sizes)

    room = WaitingRoom()
    assert room.whole_steps(rows([0, 0, 1], [1, 2, 1], [2, 2, 2]))["ticks"].tolist() == [1, 1]
    assert room.whole_steps(rows([1, 1], [2, 3], [2, 1]))["ticks"].tolist() == [2, 2, 3]
    # The rows of a worker that was replaced never join those of the new one.
    assert not len(room.whole_steps(rows([0], [4], [2])))
    assert len(room.whole_steps(rows([0, 1], [4, 4], [2, 2]))) == 2


def test_team_transitions_do_not_depend_on_where_rollouts_are_cut():
    policy, behavior, batches = rollouts([5] * 40)
    world = np.dtype("f"), behavior.state_space.shape
    whole = TeamFrames(policy, 4, world)(SampleBatch.merge(batches))
    pieces = SampleBatch.merge([*map(TeamFrames(policy, 4, world), batches)])
    np.testing.assert_equal(dict(pieces.columns), dict(whole.columns))

    now, then = whole["obs"], whole["next_obs"]
    assert (now["new"].any(axis=1) & (whole["t"] > 0)).any()
    follows = ~whole.trajectory_ends()
    assert (then[follows] == now[np.roll(follows, 1)]).all()
    # Whoever is not new was in the same slot a step before.
    rows = SampleBatch.merge(batches)
    led_to = {a.tobytes(): b.tolist() for a, b in zip(rows["obs"], rows["next_obs"], strict=True)}
    stay = then["present"] & ~then["new"]
    assert [led_to[one.tobytes()] for one in now["obs"][stay]] == then["obs"][stay].tolist()


@pytest.mark.parametrize("algo", ["mappo", "poca"])
def test_the_loss_sees_a_changing_crowd_as_the_actor_and_the_critic_did(algo, monkeypatch):
    policy, behavior, (batch,) = rollouts([120])
    kind, seen = find_algorithm(algo), []
    options = {"learning_rate": 1e-30, "epochs": 1, "minibatch_size": 999, "capture": False}
    algorithm = kind.build(kind.config_class(env=Crowd, model=MEMORY, **options), policy, behavior)
    arrange = algorithm.arrange
    monkeypatch.setattr(algorithm, "arrange", lambda *a: seen.append(a[0]) or arrange(*a))
    metrics = algorithm.train_on(batch, 0, np.random.default_rng(0))
    assert metrics["kl"] == pytest.approx(0, abs=1e-6)
    names = {"values": "value_loss", "baselines": "baseline_loss"}
    for column in names.keys() & seen[0].columns:
        error = np.square(seen[0][column] - seen[0]["targets"]).mean()
        assert metrics[names[column]] == pytest.approx(error, rel=1e-4)


def test_a_value_at_a_cut_is_that_of_the_step_after_it():
    policy, _, (batch,) = rollouts([200])
    poca = POCA(POCAConfig(env=Crowd, model=MEMORY, capture=False), policy)
    poca.slots.fill_(4)
    poca._make_room(4)
    whole = poca.appraise(batch, poca.estimate_values.states(batch), past_ends=False)
    checked = 0
    for tick in range(1, 12):
        kept = batch["ticks"] <= tick
        part = batch.take(kept)
        cut = poca.appraise(part, poca.estimate_values.states(part), past_ends=False)
        joined = batch["groups"][(batch["ticks"] == tick + 1) & (batch["t"] == 0)]
        rows = (part["ticks"] == tick) & ~part["terminated"] & ~np.isin(part["groups"], joined)
        wanted = whole["next_values"][kept][rows]
        np.testing.assert_allclose(cut["next_values"][rows], wanted, atol=1e-5)
        checked += rows.sum()
    assert checked > 10


@pytest.mark.parametrize("algo", ["qmix", "mappo", "poca"])
def test_a_team_resumes_exactly_and_is_captured(algo, tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    options = small(algo, env_kwargs={"n": 3, "length": 4}, model=MEMORY, normalize_obs=True)
    with Trainer(Crowd, **options) as whole:
        whole.train(96)
        whole.save(tmp_path)
        assert whole.train(96).gradient_steps > 0
    with Trainer.load(tmp_path) as resumed:
        resumed.train(96)
    torch.testing.assert_close(
        resumed.algorithm.state_dict(), whole.algorithm.state_dict(), rtol=0, atol=0
    )
    assert not caplog.messages


@pytest.mark.matrix
@pytest.mark.parametrize("algo", ["qmix", "vdn", "mappo", "poca"])
@pytest.mark.parametrize(
    "options",
    [
        {"env_kwargs": CHURN, "workers": 2},
        {"env_kwargs": CHURN, "workers": 2, "asynchronous": True},
        {"env_kwargs": CHURN, "model": MEMORY, "rewards": {"curiosity": {}, "rnd": {}}},
        {"env": "mpe2:mpe/simple_adversary-v3", "self_play": {"snapshot_every": 200}},
    ],
    ids=["workers", "asynchronous", "signals", "self_play"],
)
def test_teams_compose(algo, options, caplog):
    caplog.set_level(logging.WARNING)
    options = small(algo, **options)
    with Trainer(options.pop("env", Crowd), **options) as trainer:
        assert trainer.train(600).gradient_steps > 0
    assert not caplog.messages


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (TwoStep, small("poca", self_play=True), "rival teams"),
        (TwoStep, small("qmix", atoms=5), "atoms must be 1"),
        (TwoStep, small("vdn", max_team_size=1), "Raise max_team_size"),
        ("pettingzoo:classic/tictactoe-v3", small("vdn"), "take turns"),
    ],
)
def test_what_cannot_work_is_refused(env, options, message):
    with pytest.raises(UsageError, match=message), Trainer(env, capture=False, **options) as run:
        run.train(48)


def team_return(env, act, games=1):
    total = 0
    for game in range(games):
        obs, _ = env.reset(seed=game)
        while env.agents:
            obs, rewards, *_ = env.step({name: act(obs[name]) for name in env.agents})
            total += sum(rewards.values())
    return total / games


def trained(env, steps, **options):
    with Trainer(env, workers=0, eval_every=0, steps=steps, **options) as trainer:
        trainer.train()
    return lambda obs: trainer.policy.get_action(obs, explore=False).action


def seeds(count):
    """Return seeds, of which only the first is in the default run."""
    return [pytest.param(n, marks=[pytest.mark.learning] * bool(n)) for n in range(count)]


@pytest.mark.parametrize("seed", seeds(5))
@pytest.mark.parametrize(("algo", "best"), [("qmix", 8), ("vdn", 7)])
def test_on_the_two_step_game_only_a_mixer_finds_the_best_play(algo, best, seed):
    # Under uniform play, the sum that best fits the risky stage peaks at 6.5, below the safe 7.
    options = {"exploration": {"scale": 1}, "learning_rate": {"start": 1e-3, "end": 0}}
    act = trained(TwoStep, 16_000, algo=algo, seed=seed, **options)
    assert team_return(TwoStep(), act) == best


@pytest.mark.parametrize("seed", seeds(5))
def test_poca_gives_an_agent_up_for_the_group_where_ppo_does_not(seed):
    poca, ppo = (
        team_return(Sacrifice(), trained(Sacrifice, 12_000, algo=algo, seed=seed), 20)
        for algo in ("poca", "ppo")
    )
    print(f"Sacrifice, seed {seed}: POCA {poca:.2f}, PPO {ppo:.2f}")
    assert (poca, ppo) == pytest.approx((0.9, 0))


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(2))
def test_mappo_clearly_beats_a_random_policy_on_simple_spread(seed):
    from mpe2.simple_spread_v4 import parallel_env

    rng = np.random.default_rng(seed)
    act = trained("mpe2.simple_spread_v4:parallel_env", 200_000, algo="mappo", seed=seed)
    learned, random = (
        team_return(parallel_env(), one, 100) / 3 for one in (act, lambda _: rng.integers(5))
    )
    print(f"simple_spread, seed {seed}: MAPPO {learned:.1f}, random {random:.1f} for each agent")
    assert learned > random + 4
