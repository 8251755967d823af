"""Unity players behind the one env interface."""

import logging
import os
import time
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rollick.envs._errors import EnvError, UsageError
from rollick.envs._interface import BatchEnv, Behavior, Steps
from rollick.envs._parameters import Parameter
from rollick.envs.spaces import split
from rollick.envs.unity._channels import EnvironmentParametersChannel, StatsAggregationMethod
from rollick.envs.unity._errors import (
    UnityCommunicatorStoppedException,
    UnityCrashException,
    UnityEnvironmentException,
    UnityException,
    UnityLaunchException,
    UnityTimeOutException,
)
from rollick.envs.unity._launch import Launch, find_executable
from rollick.envs.unity._link import Link, Links
from rollick.envs.unity._ports import EDITOR_PORT
from rollick.envs.unity._records import Records
from rollick.envs.unity._restarts import Restarts
from rollick.envs.unity._roster import SmallIds
from rollick.envs.unity._seat import Seat, merge
from rollick.envs.unity._sensors import PixelOrder
from rollick.envs.unity._session import Session
from rollick.envs.unity._settings import check_kinds, engine_channel, send_parameter
from rollick.envs.unity._side_channel import SideChannel
from rollick.envs.unity._spaces import Translator, as_picture
from rollick.envs.unity._specs import ActionTuple, BehaviorSpec, check_actions
from rollick.envs.unity._stats import Totals, TotalsChannel

_log = logging.getLogger(__name__)
_LOST = UnityCrashException, UnityTimeOutException, UnityCommunicatorStoppedException
_KINDS: dict[StatsAggregationMethod, Literal["sum", "latest"]] = {
    StatsAggregationMethod.SUM: "sum",
    StatsAggregationMethod.MOST_RECENT: "latest",
}


@dataclass
class _Player:
    index: int
    seed: int
    link: Link
    parameters: EnvironmentParametersChannel
    must_reset: bool = True


_Turn = tuple[_Player, Mapping[str, Steps]]


class UnityBatchEnv(BatchEnv):
    """Unity players, which the env names ``unity:PATH`` and ``unity:editor`` stand for.

    A step returns the agents of whichever players are ready. If a build dies or hangs, its episodes
    are cut short and it is started again. Behaviours are added to ``behaviors`` as they appear.

    Args:
        file_name: The build, or ``None`` for the Editor.
        num_envs: How many players to run.
        seed: Player ``i`` is given ``seed + i``. Unity takes a seed only as it starts.
        num_areas: How many areas a scene's ``TrainingAreaReplicator`` makes.
        worker_id: The first player's number, for its port and its log.
        base_port: Player ``i`` gets this plus its number. By default, builds get free ports.
        no_graphics: Whether to run without windows.
        no_graphics_monitor: The same for all but worker 0.
        timeout_wait: The seconds that a player may take to connect, or over a step.
        additional_args: More arguments for the players.
        log_folder: Where to keep their logs.
        host: An address to listen on instead of loopback.
        pixel_order: How uncompressed images are stored, if the package's version misleads.
        engine: Fields of :class:`EngineConfig`. The defaults are those of ``mlagents-learn``.
        parameters: As for :meth:`set_parameters`, in time for the first episodes.
        side_channels: Returns more side channels for a player, given its number. Those for the
            engine, parameters and stats are taken.
        lockstep: Whether a step waits for every player, so that a seed gives one result.
        max_restarts: How often each player may be restarted in all, or -1 for no limit.
        restart_rate: The same within some seconds, as (restarts, seconds).

    Attributes:
        specs: Unity's own description of each behaviour.
    """

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        num_envs: int = 1,
        *,
        seed: int = 0,
        num_areas: int = 1,
        worker_id: int = 0,
        base_port: int | None = None,
        no_graphics: bool = False,
        no_graphics_monitor: bool = False,
        timeout_wait: float = 60,
        additional_args: Sequence[str] = (),
        log_folder: str | os.PathLike[str] | None = None,
        host: str | None = None,
        pixel_order: PixelOrder | None = None,
        engine: Mapping[str, float] | None = None,
        parameters: Mapping[str, Parameter] | None = None,
        side_channels: Callable[[int], Sequence[SideChannel]] | None = None,
        lockstep: bool = False,
        max_restarts: int = 10,
        restart_rate: tuple[int, float] = (1, 60),
    ) -> None:
        check_kinds(locals())
        if num_envs < 1 or (file_name is None and num_envs > 1):
            raise UnityLaunchException(
                f"num_envs cannot be {num_envs}: the Editor is one player, and a build one or more."
            )
        executable = None if file_name is None else find_executable(file_name)
        self.name = executable.stem if executable else "The Unity Editor"
        self.num_envs, self._lockstep = num_envs, lockstep
        self.behaviors: dict[str, Behavior] = {}
        self.specs: dict[str, BehaviorSpec] = {}
        self._translators: dict[str, Translator] = {}
        self._totals, self._parameters = Totals(), dict(parameters or {})
        most = max_restarts if executable else 0
        self._restarts = [Restarts(most, *restart_rate) for _ in range(num_envs)]
        self._links = Links(host, timeout_wait)
        ports = base_port if base_port is not None else 0 if executable else EDITOR_PORT
        links, totals = self._links, self._totals

        def start(index: int, restarts: int) -> _Player:
            number, parameters = worker_id + index, EnvironmentParametersChannel()
            channels = [engine_channel(engine or {}), parameters, TotalsChannel(totals, index == 0)]
            channels += side_channels(number) if side_channels else ()
            # A new seed, or a restarted player would replay its episodes, and perhaps its crash.
            own_seed = seed + index + restarts * num_envs
            session = Session(own_seed, num_areas, channels, pixel_order, as_bytes=True)
            blind = no_graphics or (no_graphics_monitor and number != 0)
            options = number, blind, additional_args, log_folder
            launch = Launch(executable, *options) if executable else None
            return _Player(
                index, own_seed, links.open(ports and ports + number, session, launch), parameters
            )

        agent_ids, group_ids = defaultdict[str, SmallIds](SmallIds), SmallIds()
        self._seats = [Seat(self._translators, agent_ids, group_ids) for _ in range(num_envs)]
        self._start, self._seed = start, seed
        self._players: dict[Link, _Player] = {}
        self._ready: list[_Turn] | None = None
        self._latest: Mapping[str, Steps] = {}
        self._close = weakref.finalize(self, self._links.close)
        self._is_fresh = self._has_run = False
        try:
            self.set_parameters(self._parameters)
            for index in range(num_envs):
                self._launch(index)
            self._gather(everyone=True)
        except BaseException:
            self._close()
            raise
        self._is_fresh = self._has_run = True

    @property
    def stat_methods(self) -> Mapping[str, StatsAggregationMethod]:
        """How the game asked for each key of :meth:`take_metrics` to be summed up."""
        return self._totals.methods

    @property
    def metric_kinds(self) -> Mapping[str, Literal["sum", "latest"]]:
        """The stats that the game asked to have summed, or to show as they last were."""
        return {key: _KINDS[one] for key, one in self._totals.methods.items() if one in _KINDS}

    def set_parameters(self, parameters: Mapping[str, Parameter]) -> None:
        """Set environment parameters from each player's next exchange on, and after restarts.

        Raises:
            UsageError: If one is wrong. None has then been set.
        """
        for key, value in parameters.items():
            send_parameter(EnvironmentParametersChannel(), key, value, 0, 0)
        self._parameters = {**self._parameters, **parameters}
        self._is_fresh = False
        for player in self._players.values():
            self._send_parameters(player, parameters)

    def reset(self, seed: int | None = None) -> Mapping[str, Steps]:
        """Drop all episodes and start new ones, in every player. ``seed`` has no effect."""
        self._check_is_open()
        if not self._is_fresh:
            for player in self._players.values():
                self._seats[player.index].clear()
                player.must_reset = not player.link.is_waiting
                if player.link.is_waiting:
                    player.link.reset()
            self._gather(everyone=True)
        self._is_fresh = False
        return self._latest

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Mapping[str, Steps]:
        """Answer the players that were ready, and wait for any that are ready next."""
        self._check_is_open()
        if self._ready is None:
            raise UnityEnvironmentException("The last step was interrupted. Reset to go on.")
        chosen = {
            name: self._as_tuple(name, actions[name], len(steps.decisions.agents))
            for name, steps in self._latest.items()
            if steps.decisions
        }
        self._is_fresh, starts = False, dict.fromkeys(chosen, 0)
        for player, part in self._ready:
            own = {}
            for name, steps in part.items():
                if steps.decisions:
                    rows = slice(starts[name], starts[name] + len(steps.decisions.agents))
                    own[name] = ActionTuple(
                        chosen[name].continuous[rows], chosen[name].discrete[rows]
                    )
                    starts[name] = rows.stop
            player.link.step(own)
        self._gather(everyone=self._lockstep)
        return self._latest

    def render(self) -> NDArray[np.uint8]:
        """Return what the first camera of the first agent that is deciding sees."""
        for steps in self._latest.values():
            for leaf in split(rows.obs) if (rows := steps.decisions or steps.endings) else ():
                if leaf.ndim == 4:
                    return as_picture(leaf[0])
        raise UsageError(f"{self.name} has no camera sensor to draw. Watch its own window instead.")

    def take_metrics(self) -> Mapping[str, float]:
        """Return Unity's stats since the last call, each summed up as the game asked."""
        return self._totals.take()

    def close(self) -> None:
        """Make every player quit."""
        self._close()

    def _check_is_open(self) -> None:
        if not self._close.alive:
            raise UnityEnvironmentException(f"{self.name} is closed. Start a new environment.")

    def _as_tuple(self, name: str, packed: NDArray[Any], count: int) -> ActionTuple:
        spec, leaves = self.specs[name].action_spec, split(np.asarray(packed))
        actions = ActionTuple(
            leaves[0] if spec.continuous_size else None, leaves[-1] if spec.discrete_size else None
        )
        check_actions(name, spec, actions, count)
        return actions

    def _launch(self, index: int) -> None:
        player = self._start(index, len(self._restarts[index].times))
        self._players[player.link] = player
        self._send_parameters(player, self._parameters)

    def _send_parameters(self, player: _Player, parameters: Mapping[str, Parameter]) -> None:
        for key, value in parameters.items():
            # No two samplers may draw alike, whether of two keys or in two players.
            seed = self._seed + zlib.crc32(key.encode())
            send_parameter(player.parameters, key, value, seed, player.seed - self._seed)

    def _gather(self, *, everyone: bool) -> None:
        """Take at most one message from each player, waiting for one or for all."""
        self._ready = None
        ready: dict[int, tuple[_Player, Mapping[str, Records]]] = {}
        cut_short: list[Mapping[str, Steps]] = []
        while len(ready) < self.num_envs:
            if not (event := self._links.next_event(wait=everyone or not (ready or cut_short))):
                break
            player = self._players[event[0]]
            try:
                message = player.link.handle(event[1])
            except UnityException as error:
                self._replace(player, error)
                cut_short += filter(None, [self._seats[player.index].interrupt()])
                continue
            if player.link.is_waiting and player.must_reset:
                player.must_reset = False
                player.link.reset()
            elif player.link.is_waiting:
                ready[player.index] = player, message
        # In the players' order, so that ids do not depend on who came first.
        self._ready = [self._translate(*ready[index]) for index in sorted(ready)]
        self._latest = merge([*cut_short, *(steps for _, steps in self._ready)])

    def _translate(self, player: _Player, message: Mapping[str, Records]) -> _Turn:
        for name in message:
            decoder = player.link.session.decoders[name]
            if name not in self.specs:
                translator = self._translators[name] = Translator(decoder)
                self.behaviors[name], self.specs[name] = translator.behavior, decoder.spec
            elif decoder.spec != self.specs[name]:
                raise EnvError(
                    f"The players of {self.name} differ over {name}: one has {decoder.spec}, and "
                    f"another {self.specs[name]}. Has the build been replaced while in use?"
                )
        return player, self._seats[player.index].translate(message)

    def _replace(self, player: _Player, error: UnityException) -> None:
        restarts = self._restarts[player.index]
        if not (self._has_run and isinstance(error, _LOST) and restarts.spend(time.monotonic())):
            self._close()
            if restarts.times and isinstance(error, _LOST):
                limits = "max_restarts and restart_rate allow no more"
                raise type(error)(f"{error}\nRestarts so far: {len(restarts.times)}; {limits}.")
            raise error
        _log.warning("Restarting player %d. %s", player.index, error)
        del self._players[player.link]
        self._launch(player.index)
