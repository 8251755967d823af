"""Seats a model for Unity in a game, for ``rollick eval``."""

from pathlib import Path

from rollick.envs import BatchEnv, Behavior, UsageError
from rollick.rl.policy import PolicyMap, RandomPolicy
from rollick.rl.unity import UnityModelPolicy


def cast_model(path: Path, env: BatchEnv) -> PolicyMap:
    """Have a model play, and be scored in, each behaviour that it fits. The rest act at random."""
    policies, misfits = PolicyMap(), []
    policies.trainable = scored = set[str]()

    def seat(name: str, behavior: Behavior) -> None:
        if name in policies:
            return
        try:
            policies.add(name, UnityModelPolicy.load(path, behavior))
            scored.add(name)
        except UsageError as error:
            misfits.append(error)
            policies.add(name, RandomPolicy(behavior.observation_space, behavior.action_space))
        policies.mapping = {one: one for one in policies}

    for name, behavior in env.behaviors.items():
        seat(name, behavior)
    if misfits and not scored:
        raise misfits[0]
    policies.on_new_behavior = seat
    return policies
