"""Every algorithm, through every space, memory and mask that it supports. See `nox -s matrix`."""

import logging
from itertools import product

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from rollick.envs import UsageError
from rollick.envs.spaces import Goal, split
from rollick.envs.testing import AnySpaces
from rollick.rl import Policy, Trainer
from rollick.rl.algorithms import ALGORITHMS
from rollick.rl.policy import export_onnx

ONLINE = [name for name, one in ALGORITHMS.items() if not one.config_class.is_offline]
OBSERVATIONS = {
    "box": Box(-3, 3, (2, 3), np.float64),
    "discrete": Discrete(5, start=-2),
    "image": Box(0, 255, (36, 36, 3), np.uint8),
    "entities": Sequence(Box(-1, 1, (3,))),
    "nested": Dict(
        goal=Goal(0, 1, (2,)),
        parts=Tuple([MultiDiscrete([2, 3], start=[1, -1]), MultiBinary(2)]),
        view=Box(0, 255, (1, 36, 38), np.uint8),
    ),
}
ACTIONS = {
    "box": Box(np.float32([300, -1]), np.float32([500, 0])),
    "discrete": Discrete(3, start=-1),
    "branches": MultiDiscrete([2, 4], start=[5, -2]),
    "flags": MultiBinary(2),
    "hybrid": Dict(gear=Discrete(3), move=Tuple([Box(0, 1, (1,)), MultiDiscrete([2, 2])])),
}
ONLY = dict.fromkeys(("dqn", "apex", "qmix", "vdn"), ("discrete", "branches", "flags"))
ONLY |= dict.fromkeys(("td3", "ddpg"), ("box",))

CASES = [
    (algo, observes, acts, memory, masks)
    for algo, observes, acts, memory, masks in product(
        ONLINE, OBSERVATIONS, ACTIONS, (None, "lstm", "gru"), (False, True)
    )
    if acts in ONLY.get(algo, ACTIONS) and not (masks and acts == "box")
]


def covering_subset():
    """Return few cases, among which every algorithm and every value of every axis occurs."""
    rng, chosen = np.random.default_rng(0), []
    families = {"appo": "ppo", "impala": "ppo", "apex": "dqn", "ddpg": "td3"}
    families |= {"mappo": "ppo", "poca": "ppo", "qmix": "dqn", "vdn": "dqn"}

    def needs(case):
        return {
            case[0],
            *((families.get(case[0], case[0]), *pair) for pair in enumerate(case) if pair[0]),
        }

    shuffled = [CASES[n] for n in rng.permutation(len(CASES))]
    missing = set().union(*map(needs, CASES))
    while missing:
        chosen.append(max(shuffled, key=lambda case: len(needs(case) & missing)))
        missing -= needs(chosen[-1])
    return chosen


def trainer_for(algo, observes, acts, memory, masks, **options):
    is_replayed = "buffer_size" in ALGORITHMS[algo].config_class.model_fields
    own = {"buffer_size": 100, "learning_starts": 8, "train_every": 8, "burn_in": 1}
    return Trainer(
        lambda: AnySpaces(OBSERVATIONS[observes], ACTIONS[acts], masks=masks, length=4),
        algo=algo,
        seed=0,
        num_envs=2,
        workers=0,
        rollout_steps=8,
        minibatch_size=8,
        eval_every=0,
        normalize_obs=True,
        max_entities=32,
        model=dict(
            hidden=[8],
            embedding=[8],
            memory=memory,
            memory_size=4,
            sequence_length=2,
            attention_size=8,
        ),
        **(own if is_replayed else {"epochs": 1}) | options,
    )


def weights_of(trainer):
    return {name: one.numpy().copy() for name, one in trainer.algorithm.state_dict().items()}


def check_acts_alike(policy, loaded, file, env):
    """Play an episode, asking the trained policy, the loaded one and the exported one."""
    session, layout = onnxruntime.InferenceSession(file), policy.head.layout
    names = [one.name for one in session.get_inputs()]
    (obs, info), ours, theirs = env.reset(seed=1), None, None
    exported = [np.zeros((1, policy.memory_size), "f")] if policy.memory_size else []
    for _ in range(4):
        mask = info.get("action_mask")
        wanted = policy.get_action(obs, state=ours, mask=mask)
        found = loaded.get_action(obs, state=theirs, mask=mask)
        np.testing.assert_equal(found.action, wanted.action)
        packed = policy.encoder.layout.pack([obs]).astype(policy.encoder.dtype)
        masks = [] if mask is None else [np.asarray(mask, bool).reshape(1, -1)]
        inputs = [*(leaf.copy() for leaf in split(packed)), *masks, *exported]
        outputs = session.run(None, dict(zip(names, inputs, strict=True)))
        leaves = split(layout.pack([wanted.action]))
        for leaf, output in zip(leaves, outputs, strict=False):
            np.testing.assert_allclose(output, leaf, rtol=1e-5, atol=1e-5)
        ours, theirs, exported = wanted.state, found.state, outputs[len(leaves) :]
        obs, *_, info = env.step(wanted.action)


SUBSET = covering_subset()


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=() if case in SUBSET else pytest.mark.matrix) for case in CASES],
    ids=lambda case: "-".join(map(str, case)),
)
def test_train_save_resume_load_and_export(case, tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    whole = trainer_for(*case)
    first = weights_of(whole)
    whole.train(32)
    whole.save(tmp_path / "run")
    whole.train(32)
    assert whole.result.gradient_steps > 0
    assert any(
        (one != first[name]).any()
        for name, one in weights_of(whole).items()
        if "network.dense" in name
    )

    resumed = Trainer.load(tmp_path / "run", env=whole.config.env)
    resumed.train(32)
    np.testing.assert_equal(weights_of(resumed), weights_of(whole))

    loaded = Policy.load(tmp_path / "run")
    export_onnx(loaded, tmp_path / "policy.onnx")
    check_acts_alike(whole.policy, loaded, tmp_path / "policy.onnx", whole.config.env())
    assert not caplog.messages


@pytest.mark.parametrize(
    ("algo", "acts"), [(algo, acts) for algo in ONLY for acts in ACTIONS if acts not in ONLY[algo]]
)
def test_what_the_mathematics_rules_out_is_refused_before_any_step(algo, acts):
    with pytest.raises(UsageError, match="Use sac"):
        trainer_for(algo, "box", acts, None, False)
