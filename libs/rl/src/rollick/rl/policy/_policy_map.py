"""Any number of policies, in bounded memory."""

import shutil
import tempfile
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray

from rollick.envs import Behavior, UsageError, did_you_mean
from rollick.rl.checkpoint import DEFAULT_POLICY, Checkpoint
from rollick.rl.policy._mapping import Agent, AgentMapping, policy_for
from rollick.rl.policy._policy import Policy
from rollick.rl.policy._scripted import ScriptedPolicy

Player: TypeAlias = Policy | ScriptedPolicy
"""Anything that can play an agent."""

_WEIGHTS = f"{DEFAULT_POLICY}/policy."
_births = count()


@dataclass
class _Entry:
    birth: int
    make: Callable[[], Player]
    file: Path | None = None
    filed_digest: int | None = None
    # Something else may keep the policy alive after it has gone to disk.
    last_seen: Callable[[], Player | None] = lambda: None


class PolicyMap(Mapping[str, Player]):
    """Policies by id, and the mapping from agents to them. The least used wait on disk.

    Args:
        policies: The first policies.
        mapping: Which policy plays which agent.
        capacity: How many to keep in memory.
        device: Where to put one that comes back from disk.

    Attributes:
        mapping: That mapping. Replace it at any time: running episodes keep their policies.
        trainable: The ids whose transitions a rollout returns. ``None`` stands for all.
        on_new_behavior: Called with each behaviour that a worker meets, before its agents play.

    Example:
        >>> from gymnasium.spaces import Discrete
        >>> policies = PolicyMap({"a": Policy(Discrete(2), Discrete(2))}, capacity=1)
        >>> policies.add("b", policies["a"].copy())
        >>> list(policies), policies.loaded
        (['a', 'b'], ['b'])
    """

    def __init__(
        self,
        policies: Mapping[str, Player] | None = None,
        mapping: AgentMapping | None = None,
        *,
        capacity: int = 100,
        device: torch.device | str = "cpu",
    ) -> None:
        self.mapping: AgentMapping = mapping or {}
        self.capacity, self._device = capacity, torch.device(device)
        self.trainable: Collection[str] | None = None
        self.on_new_behavior: Callable[[str, Behavior], None] | None = None
        self._entries: dict[str, _Entry] = {}
        self._loaded: OrderedDict[str, Player] = OrderedDict()
        self._folder: Path | None = None
        for policy_id, policy in (policies or {}).items():
            self.add(policy_id, policy)

    @classmethod
    def of(cls, policies: Player | Mapping[str, Player]) -> "PolicyMap":
        """Return a map as it is, or make one of policies by id, or of one for every agent."""
        if isinstance(policies, PolicyMap):
            return policies
        return cls(policies if isinstance(policies, Mapping) else {DEFAULT_POLICY: policies})

    @property
    def loaded(self) -> list[str]:
        """The ids of the policies in memory, the most recently used last."""
        return list(self._loaded)

    @property
    def folder(self) -> Path:
        """A private temporary folder, which goes when the map does."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="rollick-policies-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        return self._folder

    def add(self, policy_id: str, policy: Player) -> None:
        """Take a policy in, itself and not a copy.

        Raises:
            rollick.envs.UsageError: If the id is taken.
        """
        self._enter(policy_id, policy.blank())
        self._hold(policy_id, policy)

    def add_file(self, policy_id: str, make: Callable[[], Player], file: Path) -> None:
        """Take in a copy of a file that :meth:`file_of` gave, to be read when it is first used."""
        entry = self._enter(policy_id, make)
        entry.file = self.folder / f"{entry.birth}-{file.name}"
        shutil.copyfile(file, entry.file)

    def remove(self, policy_id: str) -> None:
        """Let a policy go. Episodes that it is playing finish first."""
        entry = self._entry(policy_id)
        del self._entries[policy_id]
        self._loaded.pop(policy_id, None)
        if entry.file is not None:
            entry.file.unlink()

    def policy_for(self, agent: Agent) -> str:
        """Return the id of the policy that should play an agent.

        Raises:
            rollick.envs.UsageError: If the mapping names none that is here.
        """
        found = policy_for(agent, self.mapping, self._entries)
        if not isinstance(found, str) or found not in self._entries:
            hint = did_you_mean(str(found), self._entries)
            raise UsageError(
                f"The agent {agent.name} is mapped to {found!r}, which is no policy.{hint}"
            )
        return found

    def birth(self, policy_id: str) -> int:
        """Return a number that no other policy has had, even under the same id.

        Raises:
            rollick.envs.UsageError: If there is no such policy.
        """
        return self._entry(policy_id).birth

    def digest(self, policy_id: str) -> int:
        """Return a number that changes whenever a policy's weights do, by whatever means."""
        entry = self._entry(policy_id)
        if entry.last_seen() is not None:
            return _digest(self.weights(policy_id))
        if entry.filed_digest is None:
            entry.filed_digest = _digest(self.weights(policy_id))
        return entry.filed_digest

    def maker(self, policy_id: str) -> Callable[[], Player]:
        """Return what builds a policy's architecture, without loading the policy."""
        return self._entry(policy_id).make

    def weights(self, policy_id: str) -> Mapping[str, NDArray[Any]]:
        """Return a copy of a policy's weights, without loading the policy."""
        entry = self._entry(policy_id)
        if (alive := entry.last_seen()) is not None:
            return alive.get_weights()
        assert entry.file is not None
        return Checkpoint.read(entry.file).tensors_under(_WEIGHTS)

    def file_of(self, policy_id: str) -> Path:
        """Return a file of the policy as it is now. Its name ends in its checksum."""
        entry = self._entry(policy_id)
        alive = entry.last_seen()
        weights = {} if alive is None else alive.get_weights()
        if alive is not None and entry.filed_digest != (digest := _digest(weights)):
            tensors = {_WEIGHTS + name: one for name, one in weights.items()}
            saved = Checkpoint({"policies": {DEFAULT_POLICY: alive.describe()}}, tensors)
            old, new = entry.file, self.folder / f"{entry.birth}-{saved.checksum}.safetensors"
            saved.write(new)
            entry.file, entry.filed_digest = new, digest
            if old not in (None, new):
                old.unlink()
        assert entry.file is not None
        return entry.file

    def __getitem__(self, policy_id: str) -> Player:
        if policy_id in self._loaded:
            self._loaded.move_to_end(policy_id)
            return self._loaded[policy_id]
        entry = self._entries[policy_id]
        if (policy := entry.last_seen()) is None:
            # Building draws initial weights, which must not disturb the run's random stream.
            with torch.random.fork_rng([]):
                policy = entry.make()
            policy.set_weights(self.weights(policy_id))
            if isinstance(policy, Policy) and self._device.type != "cpu":
                policy = policy.copy(self._device)
        self._hold(policy_id, policy)
        return policy

    def __contains__(self, policy_id: object) -> bool:
        return policy_id in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def _entry(self, policy_id: str) -> _Entry:
        if policy_id not in self._entries:
            hint = did_you_mean(str(policy_id), self._entries)
            raise UsageError(f"There is no policy '{policy_id}'.{hint}")
        return self._entries[policy_id]

    def _enter(self, policy_id: str, make: Callable[[], Player]) -> _Entry:
        if policy_id in self._entries:
            raise UsageError(f"There is a policy '{policy_id}' already.")
        self._entries[policy_id] = _Entry(next(_births), make)
        return self._entries[policy_id]

    def _hold(self, policy_id: str, policy: Player) -> None:
        self._entries[policy_id].last_seen = weakref.ref(policy)
        self._loaded[policy_id] = policy
        while len(self._loaded) > self.capacity:
            self.file_of(oldest := next(iter(self._loaded)))
            del self._loaded[oldest]


def _digest(weights: Mapping[str, NDArray[Any]]) -> int:
    digest = 0
    for _, array in sorted(weights.items()):
        digest = zlib.crc32(array.tobytes(), digest)
    return digest
