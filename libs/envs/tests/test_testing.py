import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from gymnasium.utils.env_checker import check_env

from rollick.envs.testing import AnySpaces, Forbidden, Nearest, Recall, Sparse, Spot, Target

NESTED = Dict({"a": Tuple([Discrete(3, start=-1), Box(0, 1)]), "b": MultiBinary(2)})


@pytest.mark.parametrize(
    "env",
    [Recall(), Sparse(), Nearest(), Spot(), Target(NESTED), AnySpaces(Sequence(NESTED), NESTED)],
    ids=type,
)
def test_they_keep_gymnasiums_contract(env):
    check_env(env, skip_render_check=True)


@pytest.mark.parametrize("continuous", [False, True])
def test_recall_pays_for_the_first_observation_only(continuous):
    env, cues = Recall(2, continuous=continuous), set()
    for seed in range(8):
        for right in (True, False):
            cue = env.reset(seed=seed)[0][0]
            answer = cue if right else -cue
            steps = [env.step([answer] if continuous else int(answer > 0)) for _ in range(3)]
            assert [step[1:3] for step in steps] == [(0, False), (0, False), (right, True)]
            assert not any(step[0][0] for step in steps)
            cues.add(cue)
    assert cues == {-1, 1}


def test_the_lock_opens_for_novelty_but_not_by_chance():
    def opens(choose):
        env, tried = Sparse(), np.zeros((11, 4))
        obs, _ = env.reset()
        for _ in range(20_000):
            action = choose(tried[obs.argmax()])
            tried[obs.argmax(), action] += 1
            after, reward, _, truncated, _ = env.step(action)
            if reward:
                return True
            if after.argmax():  # It led somewhere, so it stays worth trying.
                tried[obs.argmax(), action] = 0
            obs = env.reset()[0] if truncated else after
        return False

    random = np.random.default_rng(0)
    assert opens(np.argmin)
    assert not opens(lambda _: random.integers(4))


@pytest.mark.parametrize("seed", range(6))
def test_the_quadrant_can_be_read_from_the_observation(seed):
    env = Nearest()
    ((x, y, _),) = [one for one in env.reset(seed=seed)[0] if one[2]]
    assert [env.step(a)[1] for a in range(4)] == np.eye(4)[2 * (y > 0) + (x > 0)].tolist()
    for first in (True, False):
        env = Spot(8, channels_first=first)
        grey = env.reset(seed=seed)[0].mean(axis=0 if first else 2)
        assert env.step(grey.reshape(2, 4, 2, 4).mean(axis=(1, 3)).argmax())[1] == 1


@pytest.mark.parametrize("seed", range(6))
def test_one_legal_action_is_best_and_the_illegal_raise(seed):
    env, paid = Forbidden(), []
    for action in range(6):
        if env.reset(seed=seed)[0]["action_mask"][action]:
            paid.append(env.step(action)[1])
        else:
            with pytest.raises(ValueError, match="illegal"):
                env.step(action)
    assert sum(paid) == max(paid) == 1


def test_any_spaces_holds_actions_to_the_space_and_the_mask():
    env = AnySpaces(Discrete(2), MultiDiscrete([2, 9], start=[0, 5]), masks=True)
    mask = env.reset(seed=0)[1]["action_mask"]
    with pytest.raises(ValueError, match="is not in"):
        env.step(np.array([0, 0]))
    with pytest.raises(ValueError, match="illegal"):
        env.step(np.array([mask[:2].argmax(), 5 + mask[2:].argmin()]))
    env.step(np.array([mask[:2].argmax(), 5 + mask[2:].argmax()]))


def test_a_nested_targets_distances_add_up():
    env = Target(NESTED, {"a": (1, [0.25]), "b": [1, 1]})
    env.reset()
    assert env.step({"a": (-1, np.float32([1])), "b": np.int8([0, 1])})[1] == -3.75
