"""From a policy and logged data to estimates."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rollick.envs import UsageError, did_you_mean
from rollick.rl._seeding import keeping_globals, seed_globals
from rollick.rl.batch import SampleBatch
from rollick.rl.offline import (
    DataError,
    Estimate,
    InputConfig,
    LoggedSteps,
    MixedInput,
    Source,
    direct_method,
    doubly_robust,
    importance_sampling,
    logged_return,
    open_input,
    weighted_importance_sampling,
    whole_episodes,
)
from rollick.rl.offline._episodes import jumps
from rollick.rl.offline._mixing import join_common
from rollick.rl.offline._raw import context_for
from rollick.rl.offline.estimation._fitted_q import fit_values
from rollick.rl.offline.estimation._target import TargetPolicy
from rollick.rl.policy import Policy

METHODS: Mapping[str, Callable[[LoggedSteps, float], Estimate]] = {
    "is": importance_sampling,
    "wis": weighted_importance_sampling,
    "dm": direct_method,
    "dr": doubly_robust,
}
"""Each estimator, under its short name."""

_BYTES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Estimates:
    """What logged data says of a policy's expected discounted return.

    Attributes:
        methods: Each estimate that could be made, by its name in :data:`METHODS`.
        logged: The value of whatever made the data.
        episodes: How many whole episodes were used.
        incomplete: How many were left out because the data lacks some of their steps.
        limits: Why only the direct method could be used, if that is so.
    """

    methods: Mapping[str, Estimate]
    logged: Estimate
    episodes: int
    incomplete: int
    limits: str | None


def estimate_value(
    policy: Policy,
    source: Source,
    config: InputConfig | None = None,
    *,
    gamma: float = 0.99,
    explore: bool = False,
    methods: Sequence[str] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> Estimates:
    """Estimate what a policy would earn, from episodes that another one played.

    Args:
        policy: The policy to judge.
        source: The data, as :func:`~rollick.rl.offline.open_input` takes it.
        config: How to read it.
        gamma: The discount.
        explore: Whether the policy draws its actions, or takes the most likely ones.
        methods: Names in :data:`METHODS`. By default, all that the data allows. All but ``dm``
            need the logged actions' probabilities, and ``dm`` and ``dr`` train a model.
        confidence: The level of the intervals.
        seed: For the model.

    Raises:
        rollick.rl.offline.DataError: If there is no whole episode, or a method that was asked for
            lacks what it needs.
    """
    for name in set(methods or ()) - METHODS.keys():
        raise UsageError(f"There is no estimator '{name}'.{did_you_mean(name, METHODS)}")
    if isinstance(source, Mapping | MixedInput):
        raise UsageError("An estimate counts each episode once, so it takes no weighted mix.")
    reader, target = open_input(source, context_for(policy, config)), TargetPolicy(policy, explore)
    has_model = methods is None or bool({"dm", "dr"} & set(methods))
    lengths: list[int] = []
    left_out: list[int] = []
    with keeping_globals(policy.device):
        seed_globals(seed, policy.device)
        groups = _groups(whole_episodes(reader), lengths, left_out)
        parts = [target.read(group, has_model) for group in groups]
        if not parts:
            raise DataError(
                f"{reader!r} holds no episode from its start to its end. If a time limit ends "
                "them and the data does not mark it, set input_config.horizon."
            )
        steps = join_common(parts)
        limits = _limits(steps, target)
        if limits and set(methods or ()) - {"dm"}:
            raise DataError(limits)
        q = v = None
        if has_model:
            with torch.enable_grad():
                q, v = fit_values(steps, np.array(lengths), gamma, np.random.default_rng(seed))
    ratios = steps.columns.get("log_ratios")
    logged = LoggedSteps(np.array(lengths), steps["rewards"], gamma, ratios, q, v)
    names = ["dm"] if limits else methods or METHODS
    with np.errstate(over="ignore", invalid="ignore"):
        found = {name: METHODS[name](logged, confidence) for name in names}
    return Estimates(found, logged_return(logged, confidence), len(lengths), len(left_out), limits)


def _groups(
    episodes: Iterable[SampleBatch], lengths: list[int], left_out: list[int]
) -> Iterator[list[SampleBatch]]:
    """Yield the whole episodes a few megabytes at a time, and note every episode's length."""
    group, size = [], 0
    for episode in episodes:
        ends = episode["terminated"][-1] or episode["truncated"][-1]
        is_whole = ends and np.array_equal(episode["t"], np.arange(len(episode)))
        if not is_whole or jumps(episode).any():
            left_out.append(len(episode))
            continue
        if "log_probs" in episode and episode["log_probs"].min() == -np.inf:
            raise DataError("The data holds an action that it says had a probability of 0.")
        lengths.append(len(episode))
        group.append(episode)
        if (size := size + episode["obs"].nbytes + 2048) > _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _limits(steps: SampleBatch, target: TargetPolicy) -> str | None:
    if not target.has_ratios:
        return (
            "Importance sampling cannot judge greedy continuous actions, which no log repeats. "
            "Judge the policy as it explores."
        )
    if "log_ratios" not in steps:
        return "Importance sampling needs each action's probability: action_logp or action_prob."
    return None
