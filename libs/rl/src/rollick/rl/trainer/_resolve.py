"""The settings that a config leaves to the env or to this machine."""

from typing import Any

from gymnasium.spaces import Box

from rollick.envs import Behavior
from rollick.rl.algorithms import Config
from rollick.rl.exploration import Schedule
from rollick.rl.trainer._devices import choose_device
from rollick.rl.trainer._sampling import Sampling

# Advantages over fewer steps than this would be little more than one-step errors.
_LEAST_STEPS_FOR_EACH_AGENT = 32

# Players that are sure of their moves replay a few games, and never learn to answer the others.
_SELF_PLAY_ENTROPY = 0.1


def resolve_config(sampling: Sampling, seed: int) -> Config:
    """Fill those settings in, so that a resumed run keeps them."""
    config, env = sampling.config, sampling.env
    first = next(iter(env.behaviors.values()))
    clip = config.rewards.clip or env.reward_clip
    found: dict[str, Any] = {
        "seed": seed,
        "num_envs": sampling.num_envs,
        "device": str(choose_device(config, first)),
        "rewards": config.rewards.model_copy(update={"clip": clip}),
    }
    model = config.model
    if sampling.make_env.is_external and model.channels == "auto":
        model = found["model"] = model.model_copy(update={"channels": "first"})
    if len(env.behaviors) == 1:
        found["model"] = model.resolved(first.observation_space, **config.model_defaults)
    usual = getattr(config, "rollout_steps", None)
    if usual and "rollout_steps" not in config.model_fields_set:
        crowd = _LEAST_STEPS_FOR_EACH_AGENT * sampling.agents_per_env
        found["rollout_steps"] = min(max(usual, crowd), 1_000_000)
    is_unset = hasattr(config, "entropy_weight") and "entropy_weight" not in config.model_fields_set
    if config.self_play and is_unset and all(map(_is_discrete, env.behaviors.values())):
        found["entropy_weight"] = Schedule(start=_SELF_PLAY_ENTROPY)
    return config.with_time_limit(env.max_episode_steps).model_copy(update=found)


def _is_discrete(behavior: Behavior) -> bool:
    return not any(isinstance(leaf, Box) for _, leaf in behavior.action_layout.leaves)
