"""Keeps workers' policies equal to the trainer's, sending each only what it lacks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import cloudpickle

import rollick.runtime as rt
from rollick.envs import UsageError
from rollick.rl.policy import PolicyMap

Stamps: TypeAlias = Mapping[str, tuple[int, int]]
"""The birth and the digest of each policy that a worker has."""


@dataclass(frozen=True)
class Parcel:
    """What a worker needs to catch up. Any later parcel makes an earlier one needless.

    Attributes:
        stamps: Every policy that it should have.
        contents: For each that it may lack, how to build it and its weights, or a ref to those.
        mapping: The pickled mapping.
        trainable: The policies whose transitions are wanted.
        parameters: The env's parameters, if they have changed since it was described.
        resets: How often a change of them has asked for running episodes to be dropped.
    """

    stamps: Stamps
    contents: Mapping[str, Any]
    mapping: bytes
    trainable: Collection[str] | None
    parameters: Mapping[str, Any] | None = None
    resets: int = 0

    def unpack(self, policies: PolicyMap, held: Stamps) -> None:
        """Bring a worker's policies, whose stamps are ``held``, up to date."""
        for policy_id, (birth, _) in held.items():
            if self.stamps.get(policy_id, (None,))[0] != birth:
                policies.remove(policy_id)
        for policy_id, content in self.contents.items():
            if held.get(policy_id) != self.stamps[policy_id]:
                make, weights = rt.get(content) if isinstance(content, rt.ObjectRef) else content
                if policy_id not in policies:
                    policies.add(policy_id, cloudpickle.loads(make)())
                policies[policy_id].set_weights(weights)
        policies.mapping, policies.trainable = cloudpickle.loads(self.mapping), self.trainable


class Courier:
    """Packs parcels from the trainer's policies.

    A mapping with a ``policy_ids`` attribute promises to use only those, so only those are sent.
    """

    def __init__(self, policies: PolicyMap) -> None:
        self._policies = policies
        self._makers: dict[int, bytes] = {}
        self._mapping: tuple[Any, bytes] = None, b""

    def pack(self, held: list[Stamps]) -> list[Parcel]:
        """Return a parcel for each worker, given what it is known to have."""
        policies, mapping = self._policies, self._policies.mapping
        ids = getattr(mapping, "policy_ids", policies)
        stamps = {name: (policies.birth(name), policies.digest(name)) for name in ids}
        if mapping is not self._mapping[0]:
            self._mapping = mapping, _pickled(mapping)
        lacking = [[name for name in stamps if one.get(name) != stamps[name]] for one in held]
        wanted = dict.fromkeys(name for names in lacking for name in names)
        self._makers = {
            (birth := stamps[name][0]): self._makers.get(birth) or _pickled(policies.maker(name))
            for name in wanted
        }
        # Through the store, which spills to disk, if there are too many to hold at once.
        is_few = len(wanted) <= 1 and len(held) <= 2
        contents = {}
        for name in wanted:
            content = self._makers[stamps[name][0]], policies.weights(name)
            contents[name] = content if is_few else rt.put(content)
        trainable = None if policies.trainable is None else stamps.keys() & policies.trainable
        return [
            Parcel(stamps, {name: contents[name] for name in names}, self._mapping[1], trainable)
            for names in lacking
        ]


def _pickled(thing: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(thing))
    except Exception as error:
        problem = f"Workers need a model and a mapping that can be pickled: {error}"
        raise UsageError(problem) from error
