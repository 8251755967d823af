"""The actors that sample for a trainer: starting them, replacing them and joining their work."""

import dataclasses
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, chain
from statistics import fmean
from typing import Any, NoReturn

import cloudpickle
import torch

import rollick.runtime as rt
from rollick.envs import Behavior, EnvError, EnvFactory, Parameter, UsageError
from rollick.rl._seeding import seed_globals
from rollick.rl.batch import MultiAgentBatch
from rollick.rl.evaluation._courier import Courier, Parcel, Stamps
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._worker import Rollout, RolloutWorker
from rollick.rl.policy import Agent, Player, PolicyMap, RandomPolicy
from rollick.rl.policy._mapping import policy_for
from rollick.runtime.exceptions import RayError, RayTaskError

_log = logging.getLogger(__name__)

_ATTEMPTS = 4
_SECONDS_TO_CLOSE = 5

# Unless told otherwise, a worker has hung once it takes this much longer than any rollout before.
_PATIENCE = 20
_LEAST_SECONDS = 60
_FIRST_SECONDS = 1800


class Sampler:
    """What lives in each actor."""

    worker: RolloutWorker

    def __init__(self, recipe: bytes, copies: int, seed: int, place: tuple[int, int]) -> None:
        self._recipe, self._copies, self._seed, self._place = recipe, copies, seed, place
        self.held: Stamps = {}
        self._lesson: tuple[Any, int] = None, 0
        self._newcomers: dict[str, Behavior] = {}
        self._stand_ins: set[str] = set()

    def prepare(self) -> None:
        """Build the envs. Not in the constructor, where a user's error would look like a crash."""
        if not hasattr(self, "worker"):
            torch.set_num_threads(1)
            seed_globals(self._seed)
            make_env, capacity, teams = cloudpickle.loads(self._recipe)
            env = make_env(self._copies, seed=self._seed, after=self._place[0])
            self.worker = RolloutWorker(
                env, PolicyMap(capacity=capacity), place=self._place, teams=teams
            )
            if make_env.is_external:
                self.worker.policies.on_new_behavior = self._meet

    def take(self, parcel: Parcel) -> None:
        """Bring the policies up to date."""
        for policy_id in self._stand_ins & parcel.stamps.keys():
            self._stand_ins.remove(policy_id)
            self.worker.policies.remove(policy_id)
        # Building one draws its first weights, and which are new depends on the worker's past.
        with torch.random.fork_rng([]):
            parcel.unpack(self.worker.policies, self.held)
        self.held = parcel.stamps
        if parcel.parameters is not None and (parcel.parameters, parcel.resets) != self._lesson:
            self.worker.set_parameters(parcel.parameters, reset=parcel.resets > self._lesson[1])
            self._lesson = parcel.parameters, parcel.resets

    def collect(self, steps: int) -> Rollout:
        """Return a rollout, which tells of any behaviour that has appeared."""
        rollout = self.worker.sample(steps)
        newcomers, self._newcomers = self._newcomers, {}
        episodes = {name: one for name, one in rollout.episodes.items() if name in self.held}
        return dataclasses.replace(rollout, episodes=episodes, newcomers=newcomers)

    def close(self) -> None:
        """Close the envs."""
        if hasattr(self, "worker"):
            self.worker.env.close()

    def _meet(self, name: str, behavior: Behavior) -> None:
        """Have a new behaviour act at random, until the trainer has heard and sent its policy."""
        self._newcomers[name], policies = behavior, self.worker.policies
        if not callable(policies.mapping):
            policy_id = policy_for(Agent(name, name), policies.mapping, policies)
            if policy_id not in policies:
                spaces = behavior.observation_space, behavior.action_space
                policies.add(policy_id, RandomPolicy(*spaces))
                self._stand_ins.add(policy_id)


class Crew:
    """One actor of a :class:`Sampler` class for each share of the envs.

    Attributes:
        actors: The actors, by index.
        policies: The policies that they follow.
        held: Which of those each worker is known to have.
        env_seed: The seed of the first env of all.
    """

    def __init__(
        self,
        kind: Any,
        make_env: EnvFactory,
        policies: Player | Mapping[str, Player],
        copies: Sequence[int],
        seed: int,
        timeout: float | None,
        teams: bool,
    ) -> None:
        self.policies = PolicyMap.of(policies)
        self._courier = Courier(self.policies)
        self.held: list[Stamps] = [{} for _ in copies]
        self._courier.pack([{}] if len(self.policies) == 1 else [])  # To fail before any starts.
        try:
            self._recipe = cloudpickle.dumps((make_env, self.policies.capacity, teams))
        except Exception as error:
            problem = f"Workers need an env that can be pickled: {error}"
            raise UsageError(problem) from error
        self.env_seed = seed
        self._lesson: dict[str, Any] = {"parameters": None, "resets": 0}
        self._kind, self._copies, self._timeout = kind, copies, timeout
        self._offsets = [0, *accumulate(copies)]
        self._slowest, self._failures = 0.0, [0] * len(copies)
        # Asking for CPUs is what spreads workers over a cluster. Too few must not strand any.
        share = min(1.0, int(100 * rt.available_resources().get("CPU", 0)) // len(copies) / 100)
        self.actors = [self._start(index, share) for index in range(len(copies))]

    def parcels(self, indices: Iterable[int]) -> list[Parcel]:
        """Return what each of these workers needs to have the policies as they are now."""
        packed = self._courier.pack([self.held[index] for index in indices])
        return [dataclasses.replace(parcel, **self._lesson) for parcel in packed]

    def set_parameters(self, parameters: Mapping[str, Parameter], *, reset: bool) -> None:
        """Have the parcels from now on set the envs' parameters."""
        every = {**(self._lesson["parameters"] or {}), **parameters}
        self._lesson = {"parameters": every, "resets": self._lesson["resets"] + reset}

    def seed_of(self, index: int) -> int:
        """Return the seed of a worker's first env."""
        return self.env_seed + self._offsets[index]

    def share_of(self, index: int, steps: int) -> int:
        """Return a worker's part of ``steps``."""
        return max(steps * self._copies[index] // self._offsets[-1], 1)

    def patience(self, *, starting: bool = False) -> float:
        """Return the seconds after which a worker counts as hung."""
        usual = max(_PATIENCE * self._slowest, _LEAST_SECONDS) if self._slowest else _FIRST_SECONDS
        return max(self._timeout or 0, usual) if starting else self._timeout or usual

    def succeeded(self, index: int, seconds: float) -> None:
        """Note that a worker has given a rollout."""
        self._failures[index], self._slowest = 0, max(self._slowest, seconds)

    def failed(self, index: int, *, hung: bool) -> None:
        """Replace a worker that has died or hung.

        Raises:
            EnvError: If it keeps doing so.
        """
        fault = f"gave no rollout in {self.patience():g} s (see worker_timeout)" if hung else "died"
        self._failures[index] += 1
        # A new seed, or an episode that always ends in a crash would be played again.
        self.env_seed = int(torch.randint(2**30, ()))
        if self._failures[index] >= _ATTEMPTS:
            raise EnvError(f"Worker {index} {fault}, {self._failures[index]} times in a row.")
        _log.warning("Worker %d %s, so a new one takes its place.", index, fault)
        self.replace(index)

    def replace(self, index: int) -> None:
        """Kill a worker and start another."""
        rt.kill(self.actors[index])
        self.held[index] = {}
        # With no CPUs, since the old worker's may have gone with its node.
        self.actors[index] = self._start(index, 0)

    def close(self, *, gently: bool) -> None:
        """End the actors: if ``gently``, after they have closed their envs."""
        actors, self.actors = self.actors, []
        with suppress(RayError):
            if actors and gently:
                closing = [actor.close.remote() for actor in actors]
                rt.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
            for actor in actors:
                rt.kill(actor)

    def _start(self, index: int, cpus: float) -> Any:
        place = self._offsets[index], self._offsets[-1]
        arguments = self._recipe, self._copies[index], self.seed_of(index), place
        return self._kind.options(num_cpus=cpus).remote(*arguments)


def reraise(error: RayTaskError) -> NoReturn:
    """Raise a worker's error. Ours need no remote traceback, as their message says it all."""
    raise (error.cause if isinstance(error.cause, EnvError | UsageError) else error) from None


def join(rollouts: Sequence[tuple[int, Rollout]], count: int) -> Rollout:
    """Join rollouts, each after its worker's index, giving each worker agent ids of its own."""
    batches = MultiAgentBatch.merge(
        [{name: b.renumbered(count, i) for name, b in one.batches.items()} for i, one in rollouts]
    )
    parts = defaultdict(list)
    for index, rollout in rollouts:
        for name, ended in rollout.episodes.items():
            parts[name].append(dataclasses.replace(ended, agents=ended.agents * count + index))
    episodes = {name: Episodes.interleave(some) for name, some in parts.items()}
    reports = [rollout.metrics for _, rollout in rollouts]
    kinds = dict(chain.from_iterable(rollout.metric_kinds.items() for _, rollout in rollouts))
    metrics = {
        name: (sum if kinds.get(name) == "sum" else fmean)(r[name] for r in reports if name in r)
        for name in dict.fromkeys(chain(*reports))
    }
    steps = sum(rollout.steps for _, rollout in rollouts)
    decisions = sum((Counter(rollout.decisions) for _, rollout in rollouts), Counter[str]())
    newcomers = dict(chain.from_iterable(rollout.newcomers.items() for _, rollout in rollouts))
    games = [game for _, rollout in rollouts for game in rollout.games]
    return Rollout(steps, batches, episodes, metrics, kinds, decisions, newcomers, games)
