"""The side channels that Unity's package has built in."""

import platform
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple
from uuid import UUID

from google.protobuf.any_pb2 import Any as AnyMessage

from rollick.envs.unity._errors import UnityCommunicationException, UnitySideChannelException
from rollick.envs.unity._messages import PACKAGE_VERSION, EnvironmentInitialized
from rollick.envs.unity._side_channel import IncomingMessage, OutgoingMessage, SideChannel

ENGINE_ID = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS_ID = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS_ID = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
PROPERTIES_ID = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")
ANALYTICS_ID = UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356")

CONSTANT, SAMPLER = range(2)
UNIFORM, GAUSSIAN, MULTI_RANGE = range(3)


class _ToUnity(SideChannel):
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Raise, since Unity sends nothing on this channel."""
        raise UnityCommunicationException(
            f"The player sent a message to the {type(self).__name__}, which only sends. "
            "Give your own side channel an id of its own."
        )


class EngineConfig(NamedTuple):
    """The engine's settings. ``None`` leaves one as it is.

    Attributes:
        width: The window's width in pixels. Cameras that are sensors have their own size.
        height: The window's height.
        quality_level: An index into the project's quality settings.
        time_scale: How much faster than real time the game runs. Unity keeps it at 1 or more.
        target_frame_rate: Frames a second to aim for, or -1 for as many as can be had.
        capture_frame_rate: The frames that count as a second of the game's time.
    """

    width: int | None
    height: int | None
    quality_level: int | None
    time_scale: float | None
    target_frame_rate: int | None
    capture_frame_rate: int | None

    @staticmethod
    def default_config() -> "EngineConfig":
        """Return settings for a small, fast window."""
        return EngineConfig(80, 80, 1, 20.0, -1, 60)


class EngineConfigurationChannel(_ToUnity):
    """Sets the window's size and the game's speed."""

    def __init__(self) -> None:
        super().__init__(ENGINE_ID)

    def set_configuration_parameters(
        self,
        width: int | None = None,
        height: int | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        """Set some of the fields of :class:`EngineConfig`. Width and height go together."""
        if (width is None) != (height is None):
            raise UnitySideChannelException("Set both the width and the height, or neither.")
        settings = [width, quality_level, time_scale, target_frame_rate, capture_frame_rate]
        for kind, value in enumerate(settings):
            if value is None:
                continue
            message = OutgoingMessage()
            message.write_int32(kind)
            (message.write_float32 if kind == 2 else message.write_int32)(value)  # type: ignore[arg-type]
            if kind == 0 and height is not None:
                message.write_int32(height)
            self.queue_message_to_send(message)

    def set_configuration(self, config: EngineConfig) -> None:
        """Set them all."""
        self.set_configuration_parameters(*config)


class EnvironmentParametersChannel(_ToUnity):
    """Sets what ``Academy.EnvironmentParameters`` returns. A sampler draws anew at each read."""

    def __init__(self) -> None:
        super().__init__(PARAMETERS_ID)

    def set_float_parameter(self, key: str, value: float) -> None:
        """Make a parameter constant."""
        self._send(key, [CONSTANT], [value])

    def set_uniform_sampler_parameters(
        self, key: str, min_value: float, max_value: float, seed: int
    ) -> None:
        """Draw a parameter from an interval."""
        self._send(key, [SAMPLER, seed, UNIFORM], [min_value, max_value])

    def set_gaussian_sampler_parameters(
        self, key: str, mean: float, st_dev: float, seed: int
    ) -> None:
        """Draw a parameter from a normal distribution."""
        self._send(key, [SAMPLER, seed, GAUSSIAN], [mean, st_dev])

    def set_multirangeuniform_sampler_parameters(
        self, key: str, intervals: Iterable[tuple[float, float]], seed: int
    ) -> None:
        """Draw a parameter from several intervals, each in proportion to its length."""
        bounds = [bound for low, high in intervals for bound in (low, high)]
        self._send(key, [SAMPLER, seed, MULTI_RANGE, len(bounds)], bounds)

    def _send(self, key: str, integers: list[int], floats: list[float]) -> None:
        message = OutgoingMessage()
        message.write_string(key)
        for integer in integers:
            message.write_int32(integer)
        for number in floats:
            message.write_float32(number)
        self.queue_message_to_send(message)


class StatsAggregationMethod(Enum):
    """How a stat's values are to be summed up.

    Attributes:
        AVERAGE: By their mean.
        MOST_RECENT: By the last.
        SUM: By their sum.
        HISTOGRAM: As a distribution.
    """

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


class StatsSideChannel(SideChannel):
    """Collects what the game gives to ``Academy.StatsRecorder``."""

    def __init__(self) -> None:
        super().__init__(STATS_ID)
        self.stats: dict[str, list[tuple[float, StatsAggregationMethod]]] = defaultdict(list)

    def on_message_received(self, msg: IncomingMessage) -> None:
        """Keep one value."""
        key, value, method = read_stat(msg)
        self.stats[key].append((value, method))

    def get_and_reset_stats(self) -> dict[str, list[tuple[float, StatsAggregationMethod]]]:
        """Return each key's values since the last call."""
        stats, self.stats = self.stats, defaultdict(list)
        return stats


def read_stat(message: IncomingMessage) -> tuple[str, float, StatsAggregationMethod]:
    """Return a stat's key, value and method."""
    key, value, method = message.read_string(), message.read_float32(), message.read_int32()
    if not 0 <= method < len(StatsAggregationMethod):
        raise UnityCommunicationException(
            f"The player sent the stat '{key}' with the unknown aggregation method {method}."
        )
    return key, value, StatsAggregationMethod(method)


class FloatPropertiesChannel(SideChannel):
    """Named numbers that either side can set.

    Args:
        channel_id: By default, that of the C# class of the same name.
    """

    def __init__(self, channel_id: UUID | None = None) -> None:
        super().__init__(channel_id or PROPERTIES_ID)
        self._values: dict[str, float] = {}

    def on_message_received(self, msg: IncomingMessage) -> None:
        """Take on a value that Unity has set."""
        key = msg.read_string()
        self._values[key] = msg.read_float32()

    def set_property(self, key: str, value: float) -> None:
        """Set a value on both sides."""
        message = OutgoingMessage()
        message.write_string(key)
        message.write_float32(value)
        self.queue_message_to_send(message)
        self._values[key] = value

    def get_property(self, key: str) -> float | None:
        """Return a value, or ``None`` if neither side has set it."""
        return self._values.get(key)

    def list_properties(self) -> list[str]:
        """Return the names that have values."""
        return list(self._values)

    def get_property_dict_copy(self) -> dict[str, float]:
        """Return every value."""
        return dict(self._values)


class RawBytesChannel(SideChannel):
    """Carries bytes both ways.

    Args:
        channel_id: The id that the channel's C# half has.
    """

    def __init__(self, channel_id: UUID) -> None:
        super().__init__(channel_id)
        self._received: list[bytearray] = []

    def on_message_received(self, msg: IncomingMessage) -> None:
        """Keep a message."""
        self._received.append(msg.get_raw_bytes())

    def get_and_clear_received_messages(self) -> list[bytearray]:
        """Return the messages since the last call."""
        received, self._received = self._received, []
        return received

    def send_raw_data(self, data: bytes | bytearray) -> None:
        """Queue a message."""
        message = OutgoingMessage()
        message.set_raw_bytes(data)
        self.queue_message_to_send(message)


class DefaultTrainingAnalyticsSideChannel(_ToUnity):
    """Tells the Editor's analytics of Python's version. Rollick never opens this channel itself.

    Attributes:
        CHANNEL_ID: Its id.
    """

    CHANNEL_ID = ANALYTICS_ID

    def __init__(self) -> None:
        super().__init__(ANALYTICS_ID)

    def environment_initialized(self) -> None:
        """Queue the report."""
        report, message = AnyMessage(), OutgoingMessage()
        report.Pack(
            EnvironmentInitialized(
                python_version=platform.python_version(),
                mlagents_version="Custom",
                mlagents_envs_version=PACKAGE_VERSION,
            )
        )
        message.set_raw_bytes(report.SerializeToString())
        self.queue_message_to_send(message)
