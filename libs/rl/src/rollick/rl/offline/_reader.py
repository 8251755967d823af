"""The interface of every source of logged data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gymnasium.spaces import Space

from rollick.envs import UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._config import ActionUnits, InputConfig
from rollick.rl.offline._errors import DataError


@dataclass(frozen=True)
class Description:
    """What a data set says about itself. RLlib's files say nothing.

    Attributes:
        observation_space: The space of its observations.
        action_space: The space of its actions.
        action_units: The units of its continuous actions.
        marks_time_limits: False if ``terminated`` may also stand for a time limit.
    """

    observation_space: Space[Any] | None = None
    action_space: Space[Any] | None = None
    action_units: ActionUnits | None = None
    marks_time_limits: bool = True


@dataclass(frozen=True)
class IOContext:
    """Who is reading, and for what.

    Attributes:
        config: How to read.
        worker_index: Which shard to read, from 0.
        num_workers: How many shards the data is split into. Together they hold each step once.
        observation_space: If given, observations are checked against it and take its form.
        action_space: If given, actions are checked against it and come in its units.
        time_limit: The env's limit on an episode, which ``config.horizon`` overrides.
        sampler: Returns new live transitions, for the source named ``"sampler"``.
    """

    config: InputConfig = field(default_factory=InputConfig)
    worker_index: int = 0
    num_workers: int = 1
    observation_space: Space[Any] | None = None
    action_space: Space[Any] | None = None
    time_limit: int | None = None
    sampler: Callable[[], SampleBatch] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.worker_index < self.num_workers:
            raise UsageError(
                f"worker_index is {self.worker_index}, but should be from 0 to one less than "
                f"num_workers, which is {self.num_workers}."
            )


class InputReader(ABC):
    """A source of transitions. To write one, define ``__iter__``, which makes one pass.

    Batches have the columns of a rollout's :class:`~rollick.rl.batch.SampleBatch`, but ``actions``
    are as the env takes them, and ``log_probs``, which may be missing, has one number a row.
    Each agent's rows come in time order, and an episode may go on in a later batch.

    Example:
        >>> class Coin(InputReader):
        ...     def __iter__(self):
        ...         yield SampleBatch(
        ...             obs=[0], actions=[1], rewards=[1.0], next_obs=[0],
        ...             terminated=[True], truncated=[False], agents=[0], t=[0],
        ...         )
        >>> coin = Coin()
        >>> [len(coin.next()) for _ in range(3)]
        [1, 1, 1]
    """

    _pass: Iterator[SampleBatch] | None = None

    @abstractmethod
    def __iter__(self) -> Iterator[SampleBatch]: ...

    @property
    def description(self) -> Description:
        """The spaces and units of the batches, as far as they are known."""
        return Description(action_units="env")

    def next(self) -> SampleBatch:
        """Return the next batch, and start again after the last.

        Raises:
            DataError: If there are none.
        """
        batch = None if self._pass is None else next(self._pass, None)
        if batch is None:
            self._pass = iter(self)
            batch = next(self._pass, None)
        if batch is None:
            raise DataError(f"{self!r} holds no transitions.")
        return batch
