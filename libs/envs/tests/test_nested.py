"""Nested spaces and masks through every adapter, held to a plain loop over one env."""

from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformObservation

from rollick.envs import EnvError, EnvFactory, UsageError, VectorAdapter, check_steps, make_vec
from rollick.envs.spaces import BoundedSequence, Stacked, branches, split
from rollick.envs.testing import AnySpaces, Clock, Faulty, Forbidden, Nearest

SEEN = Dict(a=Tuple([Box(0, 255, (2, 2), np.uint8), Discrete(3, start=1)]), b=MultiDiscrete([2, 3]))
DONE = Dict(aim=Box(-1, 1), keys=Tuple([MultiBinary(2), Discrete(3, start=-1)]))

ENVS = {
    "nested": partial(AnySpaces, SEEN, DONE, masks=True, length=3),
    "lists": partial(AnySpaces, Dict(near=Sequence(SEEN), me=Box(0, 1)), Discrete(2)),
    "observed mask": partial(Forbidden, "hybrid", truncates=True),
    "method": partial(Forbidden, "multidiscrete", "method", truncates=True),
    "taxi": partial(gymnasium.make, "Taxi-v4", max_episode_steps=4),
}
ADAPTERS = {
    "plain": lambda make: EnvFactory(make)(3),
    "processes": lambda make: EnvFactory(make)(3, processes=2),
    "make_vec": lambda make: VectorAdapter(make_vec(make, 3, processes=1)),
} | {
    mode.value: lambda make, mode=mode: VectorAdapter(
        SyncVectorEnv([make] * 3, copy=False, autoreset_mode=mode)
    )
    for mode in AutoresetMode
}


def last_legal(behavior, masks, count):
    """For each row, the last action that each branch allows."""
    layout, start = behavior.action_layout, 0
    actions = np.zeros((count, *layout.shape), layout.dtype)
    for (_, space), leaf in zip(layout.leaves, split(actions), strict=True):
        chosen = []
        for size in branches(space):
            allowed = np.ones((count, size)) if masks is None else masks[:, start : start + size]
            chosen.append((allowed * np.arange(1, size + 1)).argmax(axis=1))
            start += size
        if chosen:
            leaf[...] = np.stack(chosen, 1).reshape(leaf.shape) + getattr(space, "start", 0)
    return actions


def event(kind, obs, mask, reward):
    flags = None if mask is None else np.asarray(mask, bool).tolist()
    return kind, [leaf.tolist() for leaf in split(obs)], flags, reward


def events_through(env, count):
    seen, steps = defaultdict(list), env.reset(7)
    while len(seen) < env.num_envs or min(map(len, seen.values())) < count:
        check_steps(env, steps)
        asked, actions = steps["default"].decisions, {}
        for kind, rows in (("end", steps["default"].endings), ("act", asked)):
            for row, agent in enumerate(rows.agents if rows else ()):
                mask = None if rows.masks is None else rows.masks[row]
                seen[agent].append(event(kind, rows.obs[row : row + 1], mask, rows.rewards[row]))
        if asked:
            actions["default"] = last_legal(env.behaviors["default"], asked.masks, len(asked.obs))
        steps = env.step(actions)
    return [seen[agent][:count] for agent in range(env.num_envs)]


def events_by_hand(env, behavior, seed, count):
    def note(kind, obs, info, reward):
        mask = obs.get("action_mask") if isinstance(obs, dict) else None
        mask = info.get("action_mask", mask)
        mask = env.action_masks() if hasattr(env, "action_masks") else mask
        seen.append(event(kind, behavior.observation_layout.pack([obs]), mask, reward))
        return None if mask is None else np.array([mask])

    seen = []
    masks = note("act", *env.reset(seed=seed), 0)
    while len(seen) < count:
        (action,) = behavior.action_layout.unpack(last_legal(behavior, masks, 1))
        obs, reward, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            note("end", obs, info, reward)
            (obs, info), reward = env.reset(), 0
        masks = note("act", obs, info, reward)
    return seen[:count]


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("name", ENVS)
def test_every_adapter_gives_what_a_plain_loop_sees(name, adapter):
    with ADAPTERS[adapter](ENVS[name]) as env:
        found, behavior = events_through(env, 14), env.behaviors["default"]
    wanted = [events_by_hand(ENVS[name](), behavior, 7 + i, 14) for i in range(3)]
    assert (wanted[0][0][2] is None) == (name == "lists")
    if (name, adapter) == ("method", "SameStep"):  # It has reset before it can be asked.
        wanted = [[(k, o, [True] * 7 if k == "end" else m, r) for k, o, m, r in w] for w in wanted]
    assert found == wanted


@pytest.mark.parametrize("name", ["method", "nested"])
def test_a_vector_env_in_subprocesses_is_asked_for_masks_only_if_it_has_them(name):
    with VectorAdapter(AsyncVectorEnv([ENVS[name]], context="spawn")) as env:
        wanted = events_by_hand(ENVS[name](), env.behaviors["default"], 7, 8)
        assert events_through(env, 8) == [wanted]


class Scripted(Clock):
    """Gives these masks in its infos, one after another."""

    def __init__(self, masks, action_space):
        super().__init__(len(masks) - 1)
        self.masks, self.action_space = masks, action_space

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], self.info()

    def step(self, action):
        return *super().step(action)[:4], self.info()

    def info(self):
        return {} if self.masks[self._time] is None else {"action_mask": self.masks[self._time]}


@pytest.mark.parametrize("adapter", [one for one in ADAPTERS if one != "processes"])
def test_gymnasiums_forms_gaps_and_an_empty_last_mask(adapter):
    space = Dict(aim=Box(0, 1), keys=MultiDiscrete([2, 2]))
    given = [np.int8([0, 1]), np.int8([1, 0]), np.int8([0, 0])]
    masks = [{"aim": None, "keys": (given[0], given[1])}, None, {"keys": (given[2], given[0])}]
    with ADAPTERS[adapter](partial(Scripted, masks, space)) as env:
        found = [mask for _, _, mask, _ in events_through(env, 4)[1]]
    assert found == [[0, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1], [0, 1, 1, 0]]


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1, 1, 1], "3 flags in its action mask"), ([1, 1, 0, 0], "agent 0 nothing in branch 1")],
)
def test_a_bad_mask_is_the_envs_fault(mask, message):
    env = EnvFactory(partial(Scripted, [mask, mask], MultiDiscrete([2, 2])))(1)
    with pytest.raises(EnvError, match=f"Scripted returned .*{message}"):
        check_steps(env, env.reset())


def test_the_behaviour_observes_no_mask_and_bounded_lists():
    assert list(EnvFactory(Forbidden)(1).behaviors["default"].observation_space) == ["observation"]
    space = EnvFactory(Nearest, max_entities=9)(1).behaviors["default"].observation_space
    assert (type(space), space.limit) == (BoundedSequence, 9)


@pytest.mark.parametrize("processes", [1, 2])
def test_too_many_entities_name_the_setting(processes):
    with (
        EnvFactory(Nearest, {"most": 99}, max_entities=2)(2, processes=processes) as env,
        pytest.raises(EnvError, match=r"Nearest returned \d+ entities .* 2. Raise max_entities"),
    ):
        env.reset(0)


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"x": [np.nan], "n": [0, 0]}, r"NaN in its observation at 'x' \(agent 0"),
        ({"x": [0], "n": [0, 2]}, "2 in its observation at 'n', outside MultiDiscrete"),
        ({"x": [0, 0], "n": [0, 0]}, r"observation at 'x' in shape \(2,\)"),
        ({"x": [0]}, "observation without the key 'n'"),
    ],
)
def test_a_bad_part_is_named(obs, message):
    space = Dict(x=Box(0, 1), n=MultiDiscrete([2, 2]))
    env = EnvFactory(lambda: Faulty(AnySpaces(space, Discrete(2)), "observation", obs))(1)
    env.reset()
    with pytest.raises(EnvError, match=message):
        check_steps(env, env.step({"default": np.array([0])}))


def test_an_unsupported_space_is_refused_by_name():
    with pytest.raises(UsageError, match=r"Text\(.*is not supported"):
        EnvFactory(lambda: AnySpaces(Dict(word=Text(3)), Discrete(2)))(1)


def test_only_an_untouched_frame_stack_is_marked():
    def kind(*wrappers, processes=1):
        with EnvFactory("CartPole-v1", wrappers=wrappers)(2, processes=processes) as env:
            return type(env.behaviors["default"].observation_space)

    stack = partial(FrameStackObservation, stack_size=4)
    assert kind(stack) is kind(stack, processes=2) is Stacked
    assert kind(stack, gymnasium.wrappers.RecordEpisodeStatistics) is Stacked
    assert kind() is kind(stack, FlattenObservation) is Box
    assert kind(stack, lambda env: TransformObservation(env, np.transpose, None)) is Box
