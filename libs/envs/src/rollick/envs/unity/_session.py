"""Python's side of the protocol, as a state machine without I/O."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from rollick.envs.unity._actions import encode_actions
from rollick.envs.unity._errors import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityLaunchException,
    UnityVersionException,
)
from rollick.envs.unity._messages import (
    API_VERSION,
    CLOSING,
    OK,
    OLD_PACKAGE_VERSION,
    PACKAGE_VERSION,
    RESET,
    STEP,
    Capabilities,
    Envelope,
)
from rollick.envs.unity._records import Decoder, Records
from rollick.envs.unity._sensors import (
    PixelOrder,
    declares_channels_first,
    pixel_order_of,
    version_of,
)
from rollick.envs.unity._side_channel import SideChannel, SideChannelManager
from rollick.envs.unity._specs import ActionTuple


class Session:
    """One player's conversation: each :meth:`receive` is followed by one response.

    The first request is a greeting, which :meth:`welcome` answers. The second is empty, and
    :meth:`reset` answers it. From then on they hold records, and :meth:`step` may answer too.

    Args:
        seed: For Unity's random generators.
        num_areas: For a scene's ``TrainingAreaReplicator``.
        channels: The side channels.
        pixel_order: Overrides what the package's version implies.
        as_bytes: Whether images that come as PNG stay uint8.

    Attributes:
        requests: How many requests have come.
        greeting: The player's versions and capabilities.
        decoders: One for each behaviour that has sent a record.
    """

    def __init__(
        self,
        seed: int = 0,
        num_areas: int = 1,
        channels: Iterable[SideChannel] | None = None,
        pixel_order: PixelOrder | None = None,
        as_bytes: bool = False,
    ) -> None:
        if pixel_order not in (None, "HWC", "CHW"):
            raise UnityLaunchException(f"pixel_order is 'HWC' or 'CHW', not {pixel_order!r}.")
        if num_areas < 1:
            raise UnityLaunchException(f"num_areas must be at least 1, not {num_areas}.")
        self._seed, self._num_areas = (int(seed) + 2**31) % 2**32 - 2**31, num_areas
        self._channels = SideChannelManager(channels)
        self._pixel_order, self._as_bytes = pixel_order, as_bytes
        self.requests = 0
        self.greeting: Any = None
        self.decoders: dict[str, Decoder] = {}
        self._brains: dict[str, Any] = {}
        self._waiting: dict[str, int] = {}
        self._is_old = False

    def receive(self, request: bytes) -> dict[str, Records]:
        """Return the records of each behaviour that has any."""
        self.requests += 1
        self._waiting = {}
        try:
            return self._receive(Envelope.FromString(request))
        except DecodeError as error:
            raise _malformed(f"it is no Unity message ({error})") from None

    def welcome(self) -> bytes:
        """Answer the greeting."""
        capabilities = {field.name: True for field in Capabilities.DESCRIPTOR.fields}
        # Package 1.0.8 refuses a trainer above 0.25, and plays on without it.
        is_picky = version_of(self.greeting.package_version)[:2] == (1, 0)
        welcome = {
            "seed": self._seed,
            "communication_version": API_VERSION,
            "package_version": OLD_PACKAGE_VERSION if is_picky else PACKAGE_VERSION,
            "capabilities": capabilities,
            "num_areas": self._num_areas,
        }
        message = Envelope(header={"status": OK}, unity_input={"rl_initialization_input": welcome})
        return message.SerializeToString()  # type: ignore[no-any-return]

    def reset(self) -> bytes:
        """Answer by restarting every agent."""
        return self._response(RESET, {})

    def step(self, actions: Mapping[str, ActionTuple]) -> bytes:
        """Answer with an action for each agent that waits. A behaviour left out gets zeros."""
        lists = {}
        for name, count in self._waiting.items():
            chosen = actions.get(name) or self.decoders[name].spec.action_spec.empty_action(count)
            lists[name] = encode_actions(chosen, deprecated=self._is_old)
        return self._response(STEP, lists)

    def _response(self, command: int, lists: Mapping[str, bytes]) -> bytes:
        message = Envelope()
        message.header.status = OK
        step = message.unity_input.rl_input
        # Even if empty: without it, Unity would give later actions to the wrong agents.
        step.SetInParent()
        step.command, step.side_channel = command, self._channels.generate_side_channel_messages()
        for name, data in lists.items():
            step.agent_actions[name] = data
        return message.SerializeToString()  # type: ignore[no-any-return]

    def _receive(self, message: Any) -> dict[str, Records]:
        if (status := message.header.status) == CLOSING:
            raise UnityCommunicatorStoppedException(
                "The player quit, or the Editor left Play mode. Start a new environment to go on."
            )
        if status != OK:
            raise _malformed(f"its status is {status}")
        output = message.unity_output
        if output.HasField("rl_initialization_output"):
            self._initialize(output.rl_initialization_output)
        if self.greeting is None:
            raise _malformed("it did not open with a greeting")
        step, found = output.rl_output, {}
        if data := step.side_channel:
            self._channels.process_side_channel_message(data)
        # Sorted, because a map's order changes from one process to the next.
        for name in sorted(lists := step.agent_infos):
            if data := lists[name]:
                decoder = self.decoders.get(name) or self._add_behavior(name, data)
                records = found[name] = decoder.decode(data)
                if count := len(records) - int(np.count_nonzero(records.done)):
                    self._waiting[name] = count
        return found

    def _initialize(self, output: Any) -> None:
        if self.greeting is None:
            theirs = version_of(output.communication_version)
            if theirs[0] != (major := version_of(API_VERSION)[0]):
                raise UnityVersionException(
                    f"The player speaks protocol {output.communication_version or 'unknown'} "
                    f"(ML-Agents package {output.package_version or 'unknown'}), and Rollick "
                    f"speaks {major}.x. "
                    + (
                        "Upgrade Rollick."
                        if theirs[0] > major
                        else "Rebuild with package 1.0 or later."
                    )
                )
            self.greeting, self._is_old = output, theirs < (1, 3, 0)
        elif output.communication_version:
            raise UnityCommunicatorStoppedException(
                "Another player has connected to this port, or this one has started again. "
                "Start a new environment to go on."
            )
        self._brains |= {brain.brain_name: brain for brain in output.brain_parameters}

    def _add_behavior(self, name: str, first: bytes) -> Decoder:
        if name not in self._brains:
            raise _malformed(f"it has agents of {name}, a behaviour that it never declared")
        package = self.greeting.package_version
        order = self._pixel_order or pixel_order_of(package)
        brain, channels_first = self._brains[name], declares_channels_first(package)
        self.decoders[name] = Decoder(brain, first, channels_first, order, self._as_bytes)
        return self.decoders[name]


def _malformed(reason: str) -> UnityCommunicationException:
    return UnityCommunicationException(
        f"The player sent a malformed message: {reason}. Check that nothing else calls this port, "
        "and that the build has an unmodified ML-Agents package."
    )
