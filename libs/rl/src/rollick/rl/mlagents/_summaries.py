"""One behaviour's statistics, under the tags and in the line that ML-Agents' users know."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.summary import histogram, text

from rollick.rl.evaluation import Episodes, Rollout
from rollick.rl.mlagents._behaviors import Behavior
from rollick.rl.policy import Policy
from rollick.rl.trainer import to_yaml

REWARD = "Environment/Cumulative Reward"
_GROUP_REWARD = "Environment/Group Cumulative Reward"
_ELO = "Self-play/ELO"
_LEARNED = ("curiosity", "rnd", "gail")

_TAGS = {
    "entropy": "Policy/Entropy",
    "learning_rate": "Policy/Learning Rate",
    "clip": "Policy/Epsilon",
    "entropy_weight": "Policy/Beta",
    "policy_loss": "Losses/Policy Loss",
    "value_loss": "Losses/Value Loss",
    "baseline_loss": "Losses/Baseline Loss",
    "bc_loss": "Losses/Pretraining Loss",
    "actor_entropy": "Policy/Entropy",
    "actor_loss": "Losses/Policy Loss",
    "q1_loss": "Losses/Q1 Loss",
    "q2_loss": "Losses/Q2 Loss",
    "actor_continuous_temperature": "Policy/Continuous Entropy Coeff",
    "actor_discrete_temperature": "Policy/Discrete Entropy Coeff",
    "curiosity/forward_loss": "Losses/Curiosity Forward Loss",
    "curiosity/inverse_loss": "Losses/Curiosity Inverse Loss",
    "rnd/loss": "Losses/RND Loss",
    "gail/loss": "Losses/GAIL Loss",
    "gail/information": "Losses/GAIL KL Loss",
    "gail/policy_estimate": "Policy/GAIL Policy Estimate",
    "gail/expert_estimate": "Policy/GAIL Expert Estimate",
    "gail/penalty": "Policy/GAIL Grad Mag Loss",
    "gail/price": "Policy/GAIL Beta",
    "elo": _ELO,
}
_OF_EACH_SIGNAL = {
    "value_mean": "Value Estimate",
    "baseline_mean": "Baseline Estimate",
    "q_mean": "Value",
    "reward_mean": "Reward",
}


class Summaries:
    """Gathers a behaviour's numbers, and gives their means since the last summary."""

    def __init__(self, name: str, settings: Behavior, policy: Policy) -> None:
        self._name, self._settings = name, settings
        self._tags = dict(_TAGS)
        for signal in (signal for signal, one in settings.reward_signals if one):
            prefix = f"{signal}/" * (signal in _LEARNED)
            for key, tag in _OF_EACH_SIGNAL.items():
                self._tags[prefix + key] = f"Policy/{signal.capitalize()} {tag}"
        self._tags.pop("reward_mean", None)  # The env's own comes from whole episodes.
        if not (policy.head.continuous and policy.head.branches):
            kind = "Continuous" if policy.head.continuous else "Discrete"
            self._tags["actor_temperature"] = f"Policy/{kind} Entropy Coeff"
        self._numbers: dict[str, list[float]] = defaultdict(list)
        self._kinds: dict[str, str] = {}
        self._episodes: list[Episodes] = []

    def add(self, metrics: Mapping[str, float], prefix: str, rollout: Rollout) -> None:
        """Take in an iteration, among whose metrics this behaviour's start with ``prefix``."""
        for key, number in metrics.items():
            if key.startswith(prefix) and (tag := self._tags.get(key[len(prefix) :])):
                self._numbers[tag].append(abs(number) if key.endswith("policy_loss") else number)
        for key, number in rollout.metrics.items():
            self._numbers[key].append(number)
        self._kinds |= rollout.metric_kinds
        if len(ended := rollout.episodes.get(self._name, Episodes.none())):
            self._episodes.append(ended)

    def take(self) -> tuple[dict[str, float], Episodes]:
        """Return a number for each tag, and the episodes, and start again."""
        joins: dict[Any, Any] = {"sum": sum, "latest": lambda numbers: numbers[-1], None: fmean}
        scalars = {tag: joins[self._kinds.get(tag)](some) for tag, some in self._numbers.items()}
        episodes = Episodes.concat(self._episodes) if self._episodes else Episodes.none()
        self._numbers, self._episodes = defaultdict(list), []
        by_step = {tag: scalars.pop(tag, None) for tag in map(_reward_tag, _LEARNED)}
        if len(episodes):
            length, shared = float(episodes.lengths.mean()), episodes.stats.get("group_return", 0)
            scalars[REWARD] = float(episodes.returns.mean())
            scalars["Environment/Episode Length"] = length - 1
            group = float(np.nan_to_num(shared).mean())
            if self._settings.trainer_type == "poca":
                scalars[_GROUP_REWARD] = group
            if extrinsic := self._settings.reward_signals.extrinsic:
                scalars[_reward_tag("extrinsic")] = (scalars[REWARD] + group) * extrinsic.strength
            scalars |= {tag: mean * length for tag, mean in by_step.items() if mean is not None}
        return scalars, episodes

    def introduction(self) -> list[Summary.Value]:
        """Return the behaviour's settings, for TensorBoard's text tab."""
        lines = to_yaml(self._settings.model_dump(mode="json", exclude_none=True)).splitlines()
        (value,) = text("Hyperparameters", "\n".join(f"    {line}" for line in lines)).value
        value.tag = "Hyperparameters"
        return [value]


def as_values(scalars: Mapping[str, float], episodes: Episodes) -> list[Summary.Value]:
    """Return a summary as TensorBoard's values."""
    values = [Summary.Value(tag=tag, simple_value=number) for tag, number in scalars.items()]
    if len(episodes):
        values += histogram("returns", episodes.returns, "auto", max_bins=64).value
        values[-1].tag = f"{REWARD}_hist"
    return values


def as_line(scalars: Mapping[str, float], episodes: Episodes, *, is_training: bool) -> str:
    """Return the end of a summary's line on the console."""
    state = "Training" if is_training else "Not Training"
    if not len(episodes):
        return f"No episode was completed since last summary. {state}."
    parts = [f"Mean Reward: {scalars[REWARD]:.3f}", f"Std of Reward: {episodes.returns.std():.3f}"]
    if _GROUP_REWARD in scalars:
        parts[1] = f"Mean Group Reward: {scalars[_GROUP_REWARD]:.3f}"
    return (
        ". ".join([*parts, state, *[f"ELO: {scalars.get(_ELO, 0):.3f}"] * (_ELO in scalars)]) + "."
    )


def _reward_tag(signal: str) -> str:
    return f"Policy/{signal.capitalize()} Reward"
