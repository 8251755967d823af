"""The settings that a config leaves to the env or to this machine."""

from typing import Any

from gymnasium.spaces import Box

from rollick.envs import Behavior, UsageError
from rollick.rl.algorithms import ActorCriticConfig, Config, PPOConfig, find_algorithm
from rollick.rl.exploration import Schedule
from rollick.rl.trainer._devices import choose_device, is_present
from rollick.rl.trainer._load_config import ConfigSource, load_config, merge_settings
from rollick.rl.trainer._sampling import Sampling

# Advantages over fewer steps than this would be little more than one-step errors.
_LEAST_STEPS_FOR_EACH_AGENT = 32

# Players that are sure of their moves replay a few games, and never learn to answer the others.
# A win is also a noisy verdict on a move, which takes large batches to make use of.
_FOR_SELF_PLAY: dict[str, Any] = {
    "entropy_weight": Schedule(start=0.15),
    "epochs": 6,
    "learning_rate": Schedule(start=1e-3),
    "minibatch_size": 512,
}
_SELF_PLAY_ROLLOUT = 8192
_SELF_PLAY_MODEL: dict[str, Any] = {"hidden": (256, 256), "activation": "relu"}


def config_on_resuming(saved: dict[str, Any], *given: ConfigSource) -> Config:
    """Return a run's saved settings, if it has any, under those that are given now."""
    algo = merge_settings(*given).get("algo")
    if saved and algo and ":" not in str(saved["algo"]):
        then, now = find_algorithm(saved["algo"]), find_algorithm(algo)
        if now.config_class is not then.config_class:
            raise UsageError(
                f"The run is of {then.__name__}, so it cannot resume as {now.__name__}. "
                "Start a new run from it with init_from."
            )
    kept = {key: one for key, one in saved.items() if key != "device" or is_present(str(one))}
    return load_config(kept, *given)


def resolve_config(sampling: Sampling, seed: int) -> Config:
    """Fill those settings in, so that a resumed run keeps them."""
    config, env = sampling.config, sampling.env
    if config.self_play and all(map(_is_discrete, env.behaviors.values())):
        config = _for_self_play(config, sampling)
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
    return config.with_time_limit(env.max_episode_steps).model_copy(update=found)


def _for_self_play(config: Config, sampling: Sampling) -> Config:
    if not isinstance(config, ActorCriticConfig):
        return config
    usual, model = {"entropy_weight": _FOR_SELF_PLAY["entropy_weight"]}, config.model
    if isinstance(config, PPOConfig):
        crowd = _LEAST_STEPS_FOR_EACH_AGENT * sampling.agents_per_env
        steps = max(_SELF_PLAY_ROLLOUT // sampling.num_envs, crowd)
        usual = _FOR_SELF_PLAY | {"rollout_steps": steps}
        spaces = [one.observation_space for one in sampling.env.behaviors.values()]
        if not any(model.resolved(space).embedding for space in spaces):
            unset = {
                key: one for key, one in _SELF_PLAY_MODEL.items() if getattr(model, key) is None
            }
            model = model.model_copy(update=unset)
    changes = {key: one for key, one in usual.items() if key not in config.model_fields_set}
    return config.model_copy(update=changes | {"model": model})


def _is_discrete(behavior: Behavior) -> bool:
    return not any(isinstance(leaf, Box) for _, leaf in behavior.action_layout.leaves)
