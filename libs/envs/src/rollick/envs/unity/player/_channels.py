"""The C# halves of the built-in side channels."""

from collections.abc import Callable
from uuid import UUID

import numpy as np

from rollick.envs.unity._channels import (
    ANALYTICS_ID,
    CONSTANT,
    ENGINE_ID,
    GAUSSIAN,
    PARAMETERS_ID,
    STATS_ID,
    UNIFORM,
)
from rollick.envs.unity._side_channel import (
    IncomingMessage,
    OutgoingMessage,
    SideChannel,
    SideChannelManager,
)
from rollick.envs.unity.player._game import Scene

_ENGINE_SETTINGS = [
    "resolution",
    "quality",
    "time scale",
    "target frame rate",
    "capture frame rate",
]


class _Channel(SideChannel):
    def __init__(
        self, channel_id: UUID, on_message: Callable[[IncomingMessage], None] | None
    ) -> None:
        super().__init__(channel_id)
        self._on_message = on_message or (
            lambda message: self.message_queue.append(message.get_raw_bytes())
        )

    def on_message_received(self, msg: IncomingMessage) -> None:
        self._on_message(msg)


class Channels(SideChannelManager):
    """Logs engine settings, keeps parameters, sends stats, and echoes the channels named."""

    def __init__(self, scene: Scene, echoes: list[UUID], log: Callable[[str], None]) -> None:
        self._scene, self._log = scene, log
        self._stats = _Channel(STATS_ID, lambda _: None)
        built_in = [
            self._stats,
            _Channel(ENGINE_ID, self._configure),
            _Channel(PARAMETERS_ID, self._set_parameter),
            _Channel(ANALYTICS_ID, lambda _: None),
        ]
        super().__init__([*built_in, *(_Channel(one, None) for one in echoes)])

    def generate_side_channel_messages(self) -> bytes:
        """Empty every queue, and the scene's stats."""
        for key, value, method in self._scene.stats:
            message = OutgoingMessage()
            message.write_string(key)
            message.write_float32(value)
            message.write_int32(method.value)
            self._stats.queue_message_to_send(message)
        self._scene.stats.clear()
        return super().generate_side_channel_messages()

    def _configure(self, message: IncomingMessage) -> None:
        setting = _ENGINE_SETTINGS[message.read_int32()]
        if setting == "resolution":
            value = f"{message.read_int32()}x{message.read_int32()}"
        elif setting == "time scale":
            value = f"{max(1, message.read_float32()):g}"
        else:
            value = str(message.read_int32())
        self._log(f"Engine {setting}: {value}")

    def _set_parameter(self, message: IncomingMessage) -> None:
        key = message.read_string()
        self._scene.parameters[key] = _read_sampler(message)


def _read_sampler(message: IncomingMessage) -> Callable[[], float]:
    if message.read_int32() == CONSTANT:
        value = message.read_float32()
        return lambda: value
    rng, kind = np.random.default_rng(message.read_int32() % 2**32), message.read_int32()
    if kind in (UNIFORM, GAUSSIAN):
        first, second = message.read_float32(), message.read_float32()
        draw = rng.uniform if kind == UNIFORM else rng.normal
        return lambda: float(draw(first, second))
    intervals = np.reshape(message.read_float32_list(), (-1, 2))
    lengths = intervals[:, 1] - intervals[:, 0]
    chances = lengths / lengths.sum() if lengths.any() else None
    return lambda: float(rng.uniform(*rng.choice(intervals, p=chances)))
