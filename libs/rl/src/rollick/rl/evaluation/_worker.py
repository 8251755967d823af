"""The one sampling loop."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs import BatchEnv, Behavior, Parameter, Steps, check_steps
from rollick.rl.batch import MultiAgentBatch, SampleBatch
from rollick.rl.evaluation._episodes import Episodes
from rollick.rl.evaluation._router import Lane, Route, Router
from rollick.rl.evaluation._scoreboard import Scoreboard
from rollick.rl.policy import Player, PolicyMap


@dataclass(frozen=True)
class Rollout:
    """What one call of :meth:`RolloutWorker.sample` collected.

    Attributes:
        steps: How many decisions were made, by all policies.
        batches: Each trainable policy's finished transitions. A decision whose outcome is still
            unknown comes in a later rollout.
        episodes: Each policy's finished episodes, in the order they ended.
        metrics: Numbers about the sampling itself, and from the env, to log.
        metric_kinds: Which of those are joined over time as a ``sum``, or by the ``latest``.
        decisions: How many transitions each policy finished, whether or not it learns.
        newcomers: Behaviours that appeared in another process.
        games: In self-play, for each finished game, the mean return and final reward of each
            policy's agents.
    """

    steps: int
    batches: MultiAgentBatch
    episodes: Mapping[str, Episodes]
    metrics: Mapping[str, float] = field(default_factory=dict)
    metric_kinds: Mapping[str, str] = field(default_factory=dict)
    decisions: Mapping[str, int] = field(default_factory=dict)
    newcomers: Mapping[str, Behavior] = field(default_factory=dict)
    games: Sequence[Mapping[str, tuple[float, float]]] = ()


class RolloutWorker:
    """Runs policies in an env and collects what happens. It never changes a policy.

    An agent keeps its policy for a whole episode. Among ``n`` behaviours, agent ``i`` of the
    ``k``-th has the id ``i * n + k`` in what the worker returns, and likewise for groups.

    Args:
        env: The env, which the caller closes.
        policies: One policy for every agent, a policy for each behaviour, or a
            :class:`~rollick.rl.policy.PolicyMap`, whose changes count from the next rollout.
        explore: Whether actions are as in training, or are the most likely ones.
        place: The number of envs before these in a run, and in all, for per-worker exploration.
        teams: Whether batches get the columns that tell who acted together.

    Example:
        >>> from rollick.envs import EnvFactory
        >>> from rollick.rl import Policy
        >>> env = EnvFactory("CartPole-v1")(num_envs=4)
        >>> spaces = env.behaviors["default"]
        >>> worker = RolloutWorker(env, Policy(spaces.observation_space, spaces.action_space))
        >>> worker.reset(seed=0)
        >>> worker.sample(100).batches["default"]["obs"].shape
        (100, 4)
    """

    def __init__(
        self,
        env: BatchEnv,
        policies: Player | Mapping[str, Player],
        *,
        explore: bool = True,
        place: tuple[int, int] | None = None,
        teams: bool = False,
    ) -> None:
        self.env, self.policies, self._explore = env, PolicyMap.of(policies), explore
        self._place = place or (0, env.num_envs)
        env.gives_world_states = env.gives_world_states or teams
        self._router = Router(env, self.policies, logs_teams=teams)
        self._scoreboard = Scoreboard()
        self._started = False

    @property
    def is_between_episodes(self) -> bool:
        """Whether a :meth:`reset` now would lose nothing."""
        return not self._started or all(lane.log.is_between_episodes for _, lane in self._lanes())

    def reset(self, seed: int | None = None) -> None:
        """Drop unfinished episodes and start new ones."""
        self._started = False
        self._router.clear()
        self._scoreboard.clear()
        self._router.review()
        self._record(self.env.reset(seed))
        self._started = True

    def set_parameters(self, parameters: Mapping[str, Parameter], *, reset: bool = False) -> None:
        """Set the env's parameters, for new episodes. With ``reset``, drop the running ones."""
        self.env.set_parameters(parameters)
        self._started = self._started and not reset

    def sample(self, steps: int) -> Rollout:
        """Step the env at least once, and for as long as the decisions stay within ``steps``.

        Episodes carry on from the last call, unless that call raised.

        Raises:
            rollick.envs.EnvError: If the env returns a NaN or a wrong shape.
        """
        if not self._started:
            self.reset()
        self._started = False
        self._router.review()
        routes = self._router.routes
        made, due = 0, sum(route.asked for route in routes.values())
        while not made or (made < steps and made + due <= steps):
            actions = {name: self._act(route) for name, route in routes.items() if route.asked}
            made += due
            due = self._record(self.env.step(actions))
        rollout = self._drain(made)
        self._started = True
        return rollout

    def unfinished(self) -> dict[str, Episodes]:
        """Return each policy's running episodes, as far as they have come."""
        parts = defaultdict(list)
        for index, lane in self._lanes():
            parts[lane.policy_id].append(self._renamed(lane.log.unfinished(), index))
        return {policy_id: Episodes.concat(some) for policy_id, some in parts.items()}

    def _act(self, route: Route) -> NDArray[Any]:
        asked, route.asked = route.asked, 0
        if route.sole is not None:
            return self._decide(route, route.sole)
        actions: Any = None
        for lane in route.lanes.values():
            if lane.log.waiting:
                chosen = self._decide(route, lane)
                if lane.rows is None:
                    return chosen
                if actions is None:
                    actions = np.empty((asked, *chosen.shape[1:]), chosen.dtype)
                actions[lane.rows] = chosen
        packed: NDArray[Any] = actions
        return packed

    def _decide(self, route: Route, lane: Lane) -> NDArray[Any]:
        log, ranks = lane.log, None
        if lane.policy.takes_ranks:
            before, total = self._place
            places = (log.waiting_agents() // max(len(route.names), 1) + before) % total
            ranks = (places / max(total - 1, 1)).astype(np.float32)
        info = lane.policy.act(*log.question(), ranks, explore=self._explore and not lane.is_greedy)
        log.answer(info)
        actions: NDArray[Any] = info.action
        return actions

    def _record(self, steps: Mapping[str, Steps]) -> int:
        check_steps(self.env, steps)
        return self._router.record(steps)

    def _lanes(self) -> list[tuple[int, Lane]]:
        routes = map(self._router.routes.get, self.env.behaviors)
        return [
            (index, lane)
            for index, route in enumerate(routes)
            for lane in (route.lanes.values() if route else ())
        ]

    def _drain(self, steps: int) -> Rollout:
        batches: dict[str, list[SampleBatch]] = defaultdict(list)
        episodes, decisions = defaultdict(list), Counter[str]()
        trainable, count = self.policies.trainable, len(self.env.behaviors)
        for index, lane in self._lanes():
            batch, ended = lane.log.drain()
            if self._router.keeps_score:  # Even of a policy that this worker has let go.
                ended = self._scoreboard.note(lane.policy_id, ended)
            if self._router.is_current(lane):
                decisions[lane.policy_id] += len(batch)
                episodes[lane.policy_id].append(self._renamed(ended, index))
                if trainable is None or lane.policy_id in trainable:
                    batches[lane.policy_id].append(batch.renumbered(count, index))
        finished, self._router.finished = self._router.finished, []
        return Rollout(
            steps,
            MultiAgentBatch({name: SampleBatch.merge(some) for name, some in batches.items()}),
            {name: Episodes.interleave(some) for name, some in episodes.items()},
            self.env.take_metrics(),
            self.env.metric_kinds,
            decisions,
            games=self._scoreboard.close(finished),
        )

    def _renamed(self, episodes: Episodes, index: int) -> Episodes:
        agents = episodes.agents * len(self.env.behaviors) + index
        return dataclasses.replace(episodes, agents=agents)
