"""The low-level API of ``mlagents_envs``."""

import os
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

from rollick.envs._errors import did_you_mean
from rollick.envs.unity import _messages
from rollick.envs.unity._errors import (
    UnityActionException,
    UnityEnvironmentException,
    UnityLaunchException,
)
from rollick.envs.unity._launch import Launch, find_executable
from rollick.envs.unity._link import Links
from rollick.envs.unity._ports import BASE_PORT, EDITOR_PORT
from rollick.envs.unity._records import Records
from rollick.envs.unity._sensors import PixelOrder
from rollick.envs.unity._session import Session
from rollick.envs.unity._side_channel import SideChannel
from rollick.envs.unity._specs import (
    ActionTuple,
    AgentId,
    BehaviorName,
    BehaviorSpec,
    check_actions,
)
from rollick.envs.unity._steps import (
    BaseEnv,
    BehaviorMapping,
    DecisionSteps,
    TerminalSteps,
    as_decisions,
    as_terminals,
    split_endings,
)


class UnityEnvironment(BaseEnv):
    """One Unity player. It closes itself as a context manager, and when Python exits.

    Args:
        file_name: The build, with its suffix or without. ``None`` waits for the Editor.
        worker_id: Added to ``base_port``, so that several players can run.
        base_port: By default 5005, or 5004 for the Editor. 0 takes any port that is free.
        seed: For Unity's random generators.
        no_graphics: Whether to run without a window, which blinds cameras.
        no_graphics_monitor: The same for every worker but 0.
        timeout_wait: The seconds that the player may take to connect, or over a step.
        additional_args: More arguments for the player.
        side_channels: Channels with distinct ids.
        log_folder: Where to keep ``Player-<worker_id>.log``.
        num_areas: How many areas a scene's ``TrainingAreaReplicator`` makes.
        host: An address to listen on instead of loopback. Whoever reaches it can play.
        pixel_order: How uncompressed images are stored, if the package's version misleads.

    Attributes:
        port: The port that it listens on.
        academy_capabilities: The player's capabilities, as flags such as ``hybridActions``.
    """

    API_VERSION = _messages.API_VERSION
    DEFAULT_EDITOR_PORT = EDITOR_PORT
    BASE_ENVIRONMENT_PORT = BASE_PORT

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        worker_id: int = 0,
        base_port: int | None = None,
        seed: int | None = 0,
        no_graphics: bool = False,
        no_graphics_monitor: bool = False,
        timeout_wait: float = 60,
        additional_args: Sequence[str] | None = None,
        side_channels: Sequence[SideChannel] | None = None,
        log_folder: str | os.PathLike[str] | None = None,
        num_areas: int = 1,
        *,
        host: str | None = None,
        pixel_order: PixelOrder | None = None,
    ) -> None:
        launch = None
        if file_name is not None:
            blind = no_graphics or (no_graphics_monitor and worker_id != 0)
            arguments = additional_args or ()
            launch = Launch(find_executable(file_name), worker_id, blind, arguments, log_folder)
        elif worker_id:
            raise UnityLaunchException(
                "The Editor's worker_id must be 0. Did you mean to name a build?"
            )
        if base_port is None:
            base_port = BASE_PORT if launch else EDITOR_PORT
        session = Session(seed or 0, num_areas, side_channels, pixel_order)
        self._links = Links(host, timeout_wait)
        self._link = self._links.open(base_port and base_port + worker_id, session, launch)
        self._close = weakref.finalize(self, self._links.close)
        self._specs: dict[str, BehaviorSpec] = {}
        self._steps: dict[str, tuple[DecisionSteps, TerminalSteps]] = {}
        self._empty: dict[str, tuple[DecisionSteps, TerminalSteps]] = {}
        self._actions: dict[str, ActionTuple] = {}
        self._needs_reset = True
        try:
            while session.requests < 2:
                self._receive()
        except BaseException:
            self._close()
            raise
        self.port = self._link.port
        self.academy_capabilities: Any = session.greeting.capabilities
        # For the wrappers.
        self._channels = list(side_channels or ())
        self._another = launch and partial(
            UnityEnvironment,
            launch.executable,
            base_port=0,
            no_graphics=launch.no_graphics,
            timeout_wait=timeout_wait,
            additional_args=additional_args,
            num_areas=num_areas,
            pixel_order=pixel_order,
        )

    @property
    def behavior_specs(self) -> Mapping[BehaviorName, BehaviorSpec]:
        """The behaviours seen so far, which is none until the first reset."""
        return BehaviorMapping(self._specs)

    def reset(self) -> None:
        """Restart every agent, without endings."""
        self._check_is_open()
        if not self._link.is_waiting:  # Ctrl-C has cut a step short.
            self._receive()
        self._link.reset()
        self._update()

    def step(self) -> None:
        """Send the actions, and run until an agent needs a decision or ends its episode.

        It resets instead if it is the first call, or if the last one raised.
        """
        if self._needs_reset:
            self.reset()
            return
        self._check_is_open()
        self._link.step(self._actions)
        self._update()

    def get_steps(self, behavior_name: BehaviorName) -> tuple[DecisionSteps, TerminalSteps]:
        """Return who must act and who has ended. Either may be nobody."""
        if steps := self._steps.get(behavior_name) or self._empty.get(behavior_name):
            return steps
        known = f"The behaviours so far are {list(self._specs)}." if self._specs else "Reset first."
        suggestion = did_you_mean(str(behavior_name), self._specs)
        raise UnityActionException(f"There is no behaviour '{behavior_name}'.{suggestion} {known}")

    def set_actions(self, behavior_name: BehaviorName, action: ActionTuple) -> None:
        """Set the next step's actions, a row for each decision. Those not set are zeros."""
        agents = len(self.get_steps(behavior_name)[0])
        check_actions(behavior_name, self._specs[behavior_name].action_spec, action, agents)
        self._actions[behavior_name] = ActionTuple(action.continuous.copy(), action.discrete.copy())

    def set_action_for_agent(
        self, behavior_name: BehaviorName, agent_id: AgentId, action: ActionTuple
    ) -> None:
        """Set one agent's next action, given as a batch of one.

        Raises:
            IndexError: If that agent is not waiting for a decision.
        """
        decisions, spec = self.get_steps(behavior_name)[0], self._specs[behavior_name].action_spec
        check_actions(behavior_name, spec, action, 1)
        if agent_id not in decisions:
            raise IndexError(f"Agent {agent_id} of {behavior_name} has not asked for a decision.")
        if behavior_name not in self._actions:
            self._actions[behavior_name] = spec.empty_action(len(decisions))
        actions, row = self._actions[behavior_name], decisions.agent_id_to_index[agent_id]
        actions.continuous[row], actions.discrete[row] = action.continuous[0], action.discrete[0]

    def close(self) -> None:
        """Make the player quit, or the Editor leave Play mode.

        Raises:
            UnityEnvironmentException: If it has been called already.
        """
        if not self._close.alive:
            raise UnityEnvironmentException("The Unity environment is closed already.")
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def _check_is_open(self) -> None:
        if self._link.is_closed:
            raise UnityEnvironmentException("The Unity environment is closed. Start a new one.")

    def _receive(self) -> dict[str, Records]:
        event = self._links.next_event()
        return self._link.handle(event and event[1])

    def _update(self) -> None:
        self._steps, self._actions, self._needs_reset = {}, {}, True
        for name, records in self._receive().items():
            if name not in self._specs:
                spec = self._specs[name] = self._link.session.decoders[name].spec
                self._empty[name] = DecisionSteps.empty(spec), TerminalSteps.empty(spec)
            decisions, endings = split_endings(records)
            self._steps[name] = (
                as_decisions(decisions, self._specs[name]) if decisions else self._empty[name][0],
                as_terminals(endings) if endings else self._empty[name][1],
            )
        self._needs_reset = False
