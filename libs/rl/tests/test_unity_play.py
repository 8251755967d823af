"""ONNX Runtime plays the stand-in games with exported models, fed as Unity feeds them."""

from collections import defaultdict

import numpy as np
import onnxruntime
import pytest
import torch

from rollick.envs import EnvFactory
from rollick.envs.unity import ActionTuple, UnityEnvironment
from rollick.envs.unity.player import build
from rollick.rl import ModelConfig, Policy, Trainer
from rollick.rl.unity import check_unity_model, export_unity

MEMORY = {"memory": "lstm", "memory_size": 16}
GAMES = {
    "ball": ("ball", {}),
    "grid": ({"game": "grid", "pixels": 20}, {"vision": "simple", "embedding": [64]}),
    "corridor": ("corridor", MEMORY),
    "duel": ("duel", {}),
    "dungeon": ("dungeon", {"attention_size": 16}),
    "reach": ("reach", {}),
}


class Brain:
    """What ML-Agents' C# package does around a model."""

    def __init__(self, file, prefix):
        self.session, self.prefix = onnxruntime.InferenceSession(file), prefix
        self.inputs = {one.name: one.shape for one in self.session.get_inputs()}
        self.outputs = [one.name for one in self.session.get_outputs()]
        self.memories = {}

    def __call__(self, steps):
        feed = {f"obs_{n}": one for n, one in enumerate(steps.obs)}
        if "action_masks" in self.inputs:
            feed["action_masks"] = np.ones((len(steps), self.inputs["action_masks"][1]), np.float32)
            if steps.action_mask is not None:
                feed["action_masks"][np.hstack(steps.action_mask)] = 0
        if "recurrent_in" in self.inputs:
            blank = np.zeros(self.inputs["recurrent_in"][1:], np.float32)
            feed["recurrent_in"] = np.array([self.memories.get(k, blank) for k in steps.agent_id])
        found = dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        self.memories.update(zip(steps.agent_id, found.get("recurrent_out", ()), strict=False))
        return [found.get(f"{self.prefix}{kind}_actions") for kind in ("continuous", "discrete")]


class Original:
    """The policy itself, behind the same interface."""

    def __init__(self, policy, explore):
        self.policy, self.explore, self.memories = policy, explore, {}

    def __call__(self, steps):
        policy, state = self.policy, None
        obs = [np.uint8(np.rint(one * 255)) if one.ndim == 4 else one for one in steps.obs]
        mask = None if steps.action_mask is None else ~np.hstack(steps.action_mask)
        if policy.state_size:
            state = [self.memories.get(k, np.zeros(policy.state_size)) for k in steps.agent_id]
        obs = tuple(obs) if len(obs) > 1 else obs[0]
        info = policy.get_actions(obs, mask=mask, state=state, explore=self.explore)
        if policy.state_size:
            self.memories.update(zip(steps.agent_id, info.state, strict=True))
        if isinstance(info.action, tuple):
            return info.action
        return (None, info.action) if policy.head.branches else (info.action, None)


def play(game, players, episodes):
    """Return the first team's returns under the first player, and the last one's worst gap."""
    returns, running, gap = [], defaultdict(float), 0
    env = UnityEnvironment(game, base_port=0, seed=1)
    try:
        env.reset()
        while len(returns) < episodes:
            for team, name in enumerate(sorted(env.behavior_specs)):
                deciding, ended = env.get_steps(name)
                for steps in (ended, deciding):
                    rewards = steps.reward + steps.group_reward
                    for agent, reward in zip(steps.agent_id, rewards, strict=True):
                        running[agent] += reward
                    for agent in ended.agent_id if steps is ended else ():
                        returns += [running.pop(agent)][team:]
                        for player in players:
                            player.memories.pop(agent, None)
                if len(deciding) and not team:
                    actions = [ActionTuple(*player(deciding)) for player in players]
                    for half in ("continuous", "discrete"):
                        first, last = (getattr(actions[n], half) for n in (0, -1))
                        gap = max(gap, np.abs(first - last).max(initial=0))
                    env.set_actions(name, actions[0])
            env.step()
        return np.array(returns, float), gap, env.behavior_specs[name]
    finally:
        env.close()


@pytest.mark.parametrize("name", GAMES)
def test_an_export_takes_the_policys_own_actions_in_each_game(name, tmp_path):
    scene, model = GAMES[name]
    game, file = build(tmp_path / "Game", scene), tmp_path / "m.onnx"
    with EnvFactory(f"unity:{game}")(1) as env:
        spaces = next(iter(env.behaviors.values()))
    torch.manual_seed(0)
    policy = Policy(spaces.observation_space, spaces.action_space, ModelConfig.parse(model))
    with torch.no_grad():
        policy.network.dense[-1].weight.normal_(0, 0.3)
    export_unity(policy, file)
    _, gap, spec = play(game, [Brain(file, "deterministic_"), Original(policy, False)], 20)
    assert gap < 1e-4
    check_unity_model(file, spec)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "steps", "least"),
    [
        ("ball", 60_000, 15),
        ("grid", 30_000, 0.3),
        ("corridor", 60_000, 0.7),
        ("duel", 30_000, 0.7),
        ("dungeon", 60_000, 0.3),
        ("reach", 60_000, 0.5),
    ],
)
def test_an_export_scores_as_the_trained_policy_does(name, steps, least, tmp_path):
    scene, model = GAMES[name]
    game, file = build(tmp_path / "Game", scene), tmp_path / "m.onnx"
    settings = {"algo": "poca" if name == "dungeon" else "ppo", "workers": 0, "eval_every": 0}
    with Trainer(f"unity:{game}", model=model, seed=0, **settings) as run:
        run.train(steps)
    export_unity(run.policy, file)
    for explore, prefix in ((False, "deterministic_"), (True, "")):
        ours, *_ = play(game, [Original(run.policy, explore)], 100)
        theirs, *_ = play(game, [Brain(file, prefix)], 100)
        print(f"{name} {prefix or 'sampled'}: policy {ours.mean():.3f}, model {theirs.mean():.3f}")
        error = np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
        assert theirs.mean() == pytest.approx(ours.mean(), abs=0.02 + 4 * error * explore)
    assert theirs.mean() > least, "it learned too little for the comparison to mean much"
