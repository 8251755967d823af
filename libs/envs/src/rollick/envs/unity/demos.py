"""Reads and writes the ``.demo`` files of Unity's Demonstration Recorder.

A file holds one agent's records, in order. A record's reward and ending describe arriving at its
observation, and so does its action: the response to record ``i`` is stored in record ``i + 1``.
Only the oldest files, for which :attr:`DemoReader.actions_lag` is false, store it in record ``i``.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from rollick.envs._errors import UsageError
from rollick.envs._interface import Behavior
from rollick.envs.unity._encoding import Encoder
from rollick.envs.unity._errors import UnityObservationException
from rollick.envs.unity._messages import (
    AgentAction,
    BrainParameters,
    DemonstrationMeta,
    PairColumns,
    varint,
)
from rollick.envs.unity._records import Decoder, Records
from rollick.envs.unity._sensors import PixelOrder
from rollick.envs.unity._spaces import Translator
from rollick.envs.unity._specs import ActionTuple, BehaviorSpec, check_actions

__all__ = ["DemoError", "DemoReader", "DemoWriter", "Records"]

_META_SPACE = 33
_BATCH_BYTES = 16 << 20


class DemoError(UsageError):
    """A file is not a demonstration, or is cut off or damaged."""


class DemoReader:
    """An open ``.demo`` file, read a batch at a time. As a context manager, it closes itself.

    Args:
        source: A path, or a binary file that can seek, which is then left open.
        uint8_images: Whether PNG images are uint8, as in training, or floats from 0 to 1.
        pixel_order: Needed only for uncompressed colour images from package 3.0 or later:
            ``"HWC"`` up to 4.0.0, and ``"CHW"`` after it. The file does not say.

    Attributes:
        name: The demonstration's name.
        behavior_name: The behaviour's name, which may lack its team.
        spec: Its sensors and actions.
        steps: The number of records.
        episodes: The number of episodes that Unity counted, an unfinished last one included.
        mean_reward: The mean return that Unity counted.
        actions_lag: Whether the response to an observation is in the next record.

    Raises:
        DemoError: If the file is not a whole demonstration.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | IO[bytes],
        *,
        uint8_images: bool = True,
        pixel_order: PixelOrder | None = None,
    ) -> None:
        self._owns = isinstance(source, str | os.PathLike)
        self._file = Path(source).open("rb") if isinstance(source, str | os.PathLike) else source  # noqa: SIM115
        self._label = getattr(self._file, "name", None) or getattr(self._file, "path", "The file")
        try:
            self._open(uint8_images, pixel_order)
        except BaseException:
            self.close()
            raise

    def batches(self, size: int = 1024) -> Iterator[tuple[Records, ActionTuple]]:
        """Yield up to ``size`` records at a time, with the actions as they are stored.

        Raises:
            DemoError: At a damaged record.
        """
        widest = 4 * sum(one.size for one in self._decoder.sensors)
        size = max(1, min(size, _BATCH_BYTES // max(widest, 1)))
        position = self._start
        for first in range(0, self.steps, size):
            self._file.seek(position)
            count = min(size, self.steps - first)
            data = b"".join([self._read(self._next_size()) for _ in range(count)])
            position = self._file.tell()
            try:
                # Pairs laid end to end read as a list of their infos.
                records, actions = self._decoder.decode(data), PairColumns.FromString(data)
                if not len(records) == len(actions.action_info) == count:
                    raise ValueError("a record lacks its observation or its action")
                batch = records, self._actions(actions.action_info, first + count == self.steps)
            except (DecodeError, ValueError, UnityObservationException) as error:
                where = f"among records {first} to {first + count - 1}"
                raise DemoError(f"{self._label} is damaged {where}: {error}") from None
            yield batch

    @property
    def behavior(self) -> Behavior:
        """The spaces that training on the same scene has."""
        return self._translator.behavior

    def pack(self, records: Records) -> NDArray[Any]:
        """Return the observations as one array, as training on the same scene gets them."""
        return self._translator.pack(records.obs)

    def close(self) -> None:
        """Close the file, if it was opened from a path."""
        if self._owns:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self, uint8_images: bool, pixel_order: PixelOrder | None) -> None:
        self._length = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        head = self._file.read(_META_SPACE)
        if head.startswith(b"version https://git-lfs"):
            raise DemoError(f"{self._label} is a Git LFS pointer. Fetch it with `git lfs pull`.")
        try:
            if len(head) < _META_SPACE or head[0] >= _META_SPACE:
                raise DecodeError("it has no header")
            meta = DemonstrationMeta.FromString(head[1 : 1 + head[0]])
            if meta.api_version not in (0, 1):
                raise DecodeError(f"its format is version {meta.api_version}, not 0 or 1")
            self.name, self.mean_reward = str(meta.demonstration_name), float(meta.mean_reward)
            self.steps, self.episodes = int(meta.number_steps), int(meta.number_episodes)
            if self.steps <= 0:
                raise DemoError(
                    f"{self._label} says that it has no records, as a recording does until it is "
                    "closed. Record again, and leave Play mode before copying the file."
                )
            brain = BrainParameters.FromString(self._read(self._next_size()))
            self._start = self._file.tell()
            first = self._read(self._next_size())
            self._decoder = Decoder(brain, first, False, pixel_order, uint8_images)
            self.actions_lag = self._find_lag()
        except (DecodeError, IndexError, UnityObservationException) as error:
            raise DemoError(f"{self._label} is not a Unity demonstration: {error}") from None
        self.behavior_name: str = brain.brain_name
        self.spec: BehaviorSpec = self._decoder.spec
        self._translator = Translator(self._decoder)
        if any(one.is_ambiguous for one in self._decoder.sensors):
            raise DemoError(
                f"{self._label} holds uncompressed images, and does not say how their pixels are "
                "ordered. Give pixel_order: 'HWC' for ML-Agents 3.0 to 4.0.0, or else 'CHW'."
            )

    def _find_lag(self) -> bool:
        """Walk to the last record, so that a cut-off file is refused before any of it is used."""
        self._file.seek(self._start)
        for _ in range(self.steps - 1):
            self._file.seek(self._next_size(), os.SEEK_CUR)
        actions = PairColumns.FromString(self._read(self._next_size())).action_info
        return bool(actions[0].ByteSize())

    def _actions(self, rows: Any, is_last: bool) -> ActionTuple:
        spec = self.spec.action_spec
        width = spec.continuous_size + spec.discrete_size
        values = [
            row.vector_actions_deprecated[:] or row.continuous_actions[:] + row.discrete_actions[:]
            for row in rows
        ]
        if is_last and not values[-1]:
            values[-1] = [0] * width
        if set(map(len, values)) != {width}:
            raise ValueError(f"an action does not fit the behaviour's spec ({spec})")
        table = np.array(values, np.float64)
        if not np.isfinite(table).all():
            raise ValueError("an action is NaN or infinite")
        return ActionTuple(table[:, : spec.continuous_size], table[:, spec.continuous_size :])

    def _next_size(self) -> int:
        size = 0
        for shift in range(0, 35, 7):
            byte = self._read(1)[0]
            size |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return size

    def _read(self, size: int) -> bytes:
        data = self._file.read(size) if size <= self._length else b""
        if len(data) < size:
            raise DemoError(
                f"{self._label} is cut off: it ends at byte {self._length:,}, before the last of "
                f"its {self.steps:,} records. Copy or record it again."
            )
        return data


class DemoWriter:
    """Writes a ``.demo`` file as Unity does. As a context manager, it closes itself.

    Args:
        path: The file, which must not exist.
        behavior_name: The behaviour's name.
        spec: Its sensors and actions.
        package_version: The version of Unity's package whose layout to use.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        behavior_name: str,
        spec: BehaviorSpec,
        *,
        package_version: str = "3.0.0",
    ) -> None:
        self._encoder, self._spec = Encoder(behavior_name, spec, package_version), spec
        # The name must leave room for the counts in the header's fixed space.
        self._name = Path(path).stem.encode()[:11].decode(errors="ignore")
        self._steps, self._endings, self._reward = 0, 0, 0.0
        self._file = Path(path).open("xb")  # noqa: SIM115
        self._write_meta()
        self._write(self._encoder.brain.SerializeToString())

    def write(self, records: Records, actions: ActionTuple) -> None:
        """Add records, each with the action that led to it: zeros at an episode's start.

        Images that are uint8 are stored as PNG.
        """
        check_actions(self._encoder.brain.brain_name, self._spec.action_spec, actions, len(records))
        shapes = [(len(records), *one.shape) for one in self._spec.observation_specs]
        if (given := [one.shape for one in records.obs]) != shapes:
            raise UsageError(f"The observations must have the shapes {shapes}, not {given}.")
        infos = PairColumns.FromString(self._encoder.encode(records)).agent_info
        rows = zip(infos, actions.continuous.tolist(), actions.discrete.tolist(), strict=True)
        for info, continuous, discrete in rows:
            if self._encoder.is_old:
                action = AgentAction(vector_actions_deprecated=continuous + discrete)
            else:
                action = AgentAction(continuous_actions=continuous, discrete_actions=discrete)
            self._write(PairColumns(agent_info=[info], action_info=[action]).SerializeToString())
        self._steps += len(records)
        self._endings += int(records.done.sum())
        self._reward += float(records.rewards.sum())

    def close(self) -> None:
        """Write the counts, without which the file cannot be read."""
        if not self._file.closed:
            with self._file:
                self._file.write(self._meta())  # Unity leaves a stray copy here.
                self._write_meta()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _meta(self) -> bytes:
        episodes = self._endings + 1
        meta: bytes = DemonstrationMeta(
            api_version=1,
            demonstration_name=self._name,
            number_steps=self._steps,
            number_episodes=episodes,
            mean_reward=self._reward / episodes,
        ).SerializeToString()
        return meta

    def _write_meta(self) -> None:
        self._file.seek(0)
        self._file.write((varint(len(meta := self._meta())) + meta).ljust(_META_SPACE, b"\0"))

    def _write(self, message: bytes) -> None:
        self._file.write(varint(len(message)) + message)
