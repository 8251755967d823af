"""A run's policies, and the algorithms that train them."""

import logging
import math
import zlib
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from rollick.envs import Behavior, UsageError, did_you_mean
from rollick.rl._seeding import Stream, derive_seed, keeping_globals, seed_globals
from rollick.rl.algorithms import Algorithm, Config, find_algorithm
from rollick.rl.checkpoint import DEFAULT_POLICY, Checkpoint
from rollick.rl.evaluation import Rollout
from rollick.rl.policy import Agent, AgentMapping, Player, Policy, PolicyMap
from rollick.rl.policy._inputs import check_fits
from rollick.rl.policy._mapping import family_of, policy_for, read_mapping
from rollick.rl.trainer import _weights
from rollick.rl.trainer._backlog import Backlog
from rollick.rl.trainer._casting import roles, usual_ids
from rollick.rl.trainer._history import Metrics
from rollick.rl.trainer._members import Member, UnlistedBehaviorError, config_of, ready_made

_log = logging.getLogger(__name__)


class Roster:
    """Every policy of a run, who plays whom, and who learns.

    Attributes:
        policies: The policies, which the samplers share.
        members: What else is known of each.
        mapping: The user's mapping, which a league may wrap.
        trainable: The ids of those that learn.
        algorithms: Those in memory, the most recently used last.
        gradient_steps: Of all algorithms, past and present.
        logs_teams: Whether rollouts tell who acted together. It is fixed once sampling starts.
    """

    def __init__(self, config: Config, behaviors: Mapping[str, Behavior]) -> None:
        self.config, self.behaviors = config, dict(behaviors)
        self.device = torch.device(config.device)
        self.policies = PolicyMap(capacity=config.max_loaded_policies, device=self.device)
        self.policies.on_new_behavior = self.meet
        self.members: dict[str, Member] = {}
        self.mapping: AgentMapping = {}
        self.trainable: list[str] = []
        self.algorithms: OrderedDict[str, Algorithm] = OrderedDict()
        self.gradient_steps = 0
        self.logs_teams: bool | None = None

    @property
    def main_id(self) -> str:
        """The id of the policy that learns or, if several do, of the first."""
        return DEFAULT_POLICY if DEFAULT_POLICY in self.trainable else self.trainable[0]

    @property
    def round_size(self) -> int:
        """How many decisions to collect between calls of :meth:`learn`."""
        members = [self.members[policy_id] for policy_id in self.trainable]
        due = [one.backlog.shortfall for one in members if not one.has_stopped]
        return math.ceil(min([*due, *(one.round_size for one in members)]))

    @property
    def has_finished(self) -> bool:
        """Whether every learner has come to the end of its own steps."""
        members = (self.members[policy_id] for policy_id in self.trainable)
        return all(one.has_stopped and one.config.learning_stops for one in members)

    def populate(self) -> None:
        """Make the policies that the config declares, and those that its mapping needs."""
        config, usual = self.config, usual_ids(self.behaviors)
        if config.behaviors:
            usual = list(dict.fromkeys(map(family_of, self.behaviors)))
        mapping = config.mapping
        needed = roles(mapping, self.behaviors, [*config.policies, *usual])
        # Once any are declared, an id that is not is more likely a slip than a new policy.
        wanted = [one for one in needed if one in usual or not config.policies]
        for policy_id in dict.fromkeys([*wanted, *config.policies]):
            self.declare(policy_id, needed)
        own = [policy_id for policy_id, member in self.members.items() if member.is_own]
        self.arrange(mapping, own if config.trainable is None else config.trainable)
        if not any(needed.get(policy_id) for policy_id in self.trainable):
            _log.warning("The mapping gives no agent to a policy that learns.")

    def declare(self, policy_id: str, needed: Mapping[str, list[str]]) -> None:
        """Make a policy from the config, for the behaviours that a mapping needs it for."""
        self.enter(policy_id, None, self._declared(policy_id), needed.get(policy_id, []))
        self.members[policy_id].is_declared = True

    def add(
        self,
        policy_id: str,
        policy: Player | None,
        settings: Mapping[str, Any],
        mapping: Any = None,
        trainable: Collection[str] | None = None,
    ) -> None:
        """Add a policy and rearrange, or raise and change nothing."""
        mapping = self.mapping if mapping is None else read_mapping(mapping)
        needed = roles(mapping, self.behaviors, [*self.members, policy_id])
        self.enter(policy_id, policy, settings, needed.get(policy_id, []))
        if trainable is None:
            trainable = [*self.trainable, *[policy_id] * self.members[policy_id].is_own]
        try:
            self.arrange(mapping, trainable, needed)
        except BaseException:
            self._drop(policy_id)
            raise

    def remove(
        self, policy_id: str, mapping: Any = None, trainable: Collection[str] | None = None
    ) -> None:
        """Rearrange and remove a policy, or raise and change nothing."""
        self.policies.birth(policy_id)
        if trainable is None:
            trainable = [one for one in self.trainable if one != policy_id]
        mapping = self.mapping if mapping is None else read_mapping(mapping)
        self.arrange(mapping, trainable, leaving=policy_id)
        self._drop(policy_id)

    def enter(
        self, policy_id: str, policy: Player | None, settings: Mapping[str, Any], plays: list[str]
    ) -> None:
        """Take in a policy, or make one as its settings say. It neither plays nor learns yet."""
        if not isinstance(policy_id, str) or not policy_id.strip() or not policy_id.isprintable():
            raise UsageError(f"A policy's id should be some printable text, not {policy_id!r}.")
        if policy_id in self.members:
            raise UsageError(f"There is a policy '{policy_id}' already.")
        if not isinstance(policy, Player | None):
            raise UsageError(f"{policy!r:.60} is not a policy. Pass a run as frozen= instead.")
        if policy is None and settings.keys() >= {"frozen", "scripted"}:
            raise UsageError(f"'{policy_id}' can be frozen or scripted, but not both.")
        config = config_of(self.config, policy_id, settings)
        name = self._behavior_for(policy_id, policy, settings.get("behavior"), plays)
        with self.seeded(policy_id):
            policy = policy or ready_made(settings, self.behaviors[name])
            member = Member(name, dict(settings), config, is_own=policy is None)
            if policy is None:
                policy = config.make_policy(self.behaviors[name], self.device)
                if config.init_from is not None:
                    _weights.restore_policy(
                        policy, *_weights.source_for(config.init_from, policy_id)
                    )
            elif isinstance(policy, Policy):
                policy = policy.copy(self.device)
        self.policies.add(policy_id, policy)
        self.members[policy_id] = member

    def arrange(
        self,
        mapping: AgentMapping,
        trainable: Collection[str],
        needed: Mapping[str, list[str]] | None = None,
        leaving: str | None = None,
    ) -> None:
        """Set who plays whom and who learns, or raise and change nothing."""
        ids = dict.fromkeys(one for one in self.members if one != leaving)
        for policy_id, names in (needed or roles(mapping, self.behaviors, ids)).items():
            self._check_is_among(policy_id, ids, "The mapping needs")
            for name in names:
                if name != self.members[policy_id].behavior:
                    self._check_fits(policy_id, self.policies[policy_id], name)
        if isinstance(trainable, str) or not trainable:
            raise UsageError(f"trainable is {trainable!r}, but should list one policy or more.")
        for policy_id in trainable:
            self._check_is_among(policy_id, ids, "trainable names")
        for policy_id in trainable:
            if not self.members[policy_id].round_size:
                self.algorithm(policy_id)
                self.shelve()
        for policy_id in set(self.trainable).difference(trainable):
            self.members[policy_id].backlog = Backlog(self.members[policy_id].config)
        in_order = sorted if isinstance(trainable, set | frozenset) else dict.fromkeys
        self.mapping, self.trainable = mapping, list(in_order(trainable))
        self.policies.mapping, self.policies.trainable = mapping, set(trainable)

    def algorithm(self, policy_id: str) -> Algorithm:
        """Return what trains a policy, building it or bringing it back from disk if need be."""
        policy, member = self.policies[policy_id], self.members[policy_id]
        if policy_id not in self.algorithms:
            self.algorithms[policy_id] = algorithm = self._build(policy_id, policy, member)
            member.round_size = algorithm.steps_per_iteration
        self.algorithms.move_to_end(policy_id)
        return self.algorithms[policy_id]

    def prepare(self, progress: float) -> None:
        """Set the exploration of the learners that are in memory."""
        for policy_id, algorithm in self.algorithms.items():
            if policy_id in (self.policies.trainable or ()):
                algorithm.prepare(progress)

    def learn(
        self,
        rollout: Rollout,
        progress: float,
        rng: np.random.Generator,
        undoing: ExitStack,
    ) -> Metrics:
        """Have each learner that is due learn. All of it is undone if ``undoing`` sees an error."""
        metrics: Metrics = {}
        smallest = min(self.members[policy_id].round_size for policy_id in self.trainable)
        batches, before = rollout.batches, self.gradient_steps

        @undoing.push
        def uncount(error: Any, *_: Any) -> None:
            self.gradient_steps = before if error else self.gradient_steps

        for policy_id, batch in batches.items():
            member = self.members[policy_id]
            rounds = round(member.round_size / max(smallest, rollout.steps))
            due = None if member.has_stopped else member.backlog.add(batch, rounds)
            if due is not None:
                algorithm = self.algorithm(policy_id)
                undoing.enter_context(_weights.all_or_nothing(algorithm))
                self.gradient_steps -= algorithm.gradient_steps
                metrics |= self.named(policy_id, algorithm.train_on(due, progress, rng))
                self.gradient_steps += algorithm.gradient_steps
        for policy_id, batch in batches.items():
            member = self.members[policy_id]
            member.steps += len(batch)
            if member.backlog.is_before_first_update and not member.has_stopped:
                # Or the first update would learn from inputs of a scale that it never sees again.
                self.algorithm(policy_id).policy.encoder.update(batch["obs"])
        return metrics

    def fix_logging(self) -> bool:
        """Settle whether rollouts tell who acted together, and return that."""
        configs = [one.config for one in self.members.values()]
        configs += [config_of(self.config, *one) for one in self.config.behaviors.items()]
        self.logs_teams = any(find_algorithm(one.algo).trains_teams for one in configs)
        return self.logs_teams

    def named(self, policy_id: str, metrics: Metrics) -> Metrics:
        """Return a policy's metrics under its id, unless it is the only one that learns."""
        if len(self.trainable) == 1:
            return metrics
        return {f"{policy_id}/{name}": value for name, value in metrics.items()}

    def shelve(self) -> None:
        """Send the least used algorithms to disk, while too many are in memory."""
        excess = max(len(self.algorithms) - self.policies.capacity, 0)
        for policy_id in [k for k, one in self.algorithms.items() if one.replay is None][:excess]:
            member, state = self.members[policy_id], _weights.own_state(self.algorithms[policy_id])
            self.policies.file_of(policy_id)
            saved, old = Checkpoint({}, state), member.state
            birth = self.policies.birth(policy_id)
            member.state = self.policies.folder / f"{birth}-state-{saved.checksum}.safetensors"
            saved.write(member.state)
            if old is not None and old != member.state:
                old.unlink()
            del self.algorithms[policy_id]

    @contextmanager
    def seeded(self, policy_id: str, part: int = 0) -> Iterator[None]:
        """Draw from a stream that depends only on the run's seed and a policy's id."""
        with keeping_globals(self.device):
            key = 2 * zlib.crc32(policy_id.encode()) + part
            seed_globals(derive_seed(self.config.seed or 0, Stream.WEIGHTS, key), self.device)
            yield

    def _build(self, policy_id: str, policy: Player, member: Member) -> Algorithm:
        config = member.config
        kind = find_algorithm(config.algo)
        if not isinstance(policy, Policy):
            raise UsageError(f"'{policy_id}' is scripted, so it cannot be trained.")
        if policy.describe()["head"] != config.head_config().to_plain():
            raise UsageError(f"'{policy_id}' is not of the kind that {kind.__name__} trains.")
        if kind.trains_teams and self.logs_teams is False:
            raise UsageError(f"{kind.__name__} trains teams, so a run must have it from the start.")
        if not member.is_own:
            config = config.model_copy(update={"model": policy.model_config})
        spaces = Behavior(policy.observation_space, policy.action_space)
        with self.seeded(policy_id, 1):
            algorithm = kind.build(config, policy, self.behaviors.get(member.behavior, spaces))
        if member.state is not None:
            _weights.restore_own_state(algorithm, Checkpoint.read(member.state).tensors)
        elif member.is_own and config.init_from is not None and not member.round_size:
            _weights.restore_critics(algorithm, *_weights.source_for(config.init_from, policy_id))
        return algorithm

    def _drop(self, policy_id: str) -> None:
        self.policies.remove(policy_id)
        self.algorithms.pop(policy_id, None)
        if (state := self.members.pop(policy_id).state) is not None:
            state.unlink()

    def meet(self, name: str, behavior: Behavior) -> None:
        """Give a behaviour that appears in mid-run a policy, unless it has one."""
        family, is_new = family_of(name), name not in self.behaviors
        is_new = is_new and family not in map(family_of, self.behaviors)
        self.behaviors.setdefault(name, behavior)
        if is_new and not callable(self.mapping):
            policy_id = policy_for(Agent(name, name), self.mapping, [family])
            if policy_id not in self.members:
                self.add(policy_id, None, self._declared(policy_id) | {"behavior": name})
                self.members[policy_id].is_declared = True

    def _declared(self, policy_id: str) -> dict[str, Any]:
        config = self.config
        listed = {*config.behaviors, *config.policies}
        if config.behaviors and not listed & {policy_id, "*"}:
            hint = did_you_mean(policy_id, listed) or f" It has {', '.join(sorted(listed))}."
            raise UnlistedBehaviorError(f"behaviors has no entry for '{policy_id}'.{hint}")
        return config.settings_of(policy_id)

    def _behavior_for(
        self, policy_id: str, policy: Player | None, given: str | None, plays: list[str]
    ) -> str:
        if given is not None and given not in self.behaviors:
            raise UsageError(
                f"There is no behaviour '{given}'.{did_you_mean(given, self.behaviors)}"
            )
        names = [given] if given else plays[:1] or list(self.behaviors)
        if policy is not None:
            for name in names:
                try:
                    self._check_fits(policy_id, policy, name)
                except UsageError:
                    if name == names[-1]:
                        raise
                else:
                    return name
        spaces = [self.behaviors[name] for name in names]
        if any(
            (one.observation_space, one.action_space)
            != (spaces[0].observation_space, spaces[0].action_space)
            for one in spaces
        ):
            raise UsageError(f"Give '{policy_id}' a behavior, to say whose spaces it has: {names}.")
        return names[0]

    def _check_fits(self, policy_id: str, policy: Player, name: str) -> None:
        try:
            check_fits(policy, self.behaviors[name])
        except UsageError as error:
            raise UsageError(f"'{policy_id}' cannot play {name}: {error}") from None

    def _check_is_among(self, policy_id: str, ids: Collection[str], who: str) -> None:
        if policy_id not in ids:
            hint = did_you_mean(str(policy_id), ids)
            raise UsageError(f"{who} the policy '{policy_id}', and there would be none.{hint}")
