"""A behaviour's observations and actions in the forms that the Gymnasium wrappers give them."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space, Tuple
from numpy.typing import NDArray

from rollick.envs.unity._errors import UnityActionException, UnityGymException
from rollick.envs.unity._spaces import action_space, as_picture, sensor_space, to_bytes
from rollick.envs.unity._specs import ActionSpec, ActionTuple, ObservationSpec
from rollick.envs.unity._steps import DecisionSteps

_log = logging.getLogger(__name__)


class ObservationView:
    """The images, then all vectors joined, then any other sensors. Or only the first of those."""

    def __init__(self, specs: Sequence[ObservationSpec], uint8: bool, multiple: bool) -> None:
        ranks = {index: len(one.shape) for index, one in enumerate(specs) if math.prod(one.shape)}
        self._images = [index for index, rank in ranks.items() if rank == 3]
        vectors = [index for index, rank in ranks.items() if rank == 1]
        others = [[index] for index, rank in ranks.items() if rank not in (1, 3)]
        parts = [[index] for index in self._images] + [vectors] * bool(vectors) + others
        if not parts:
            raise UnityGymException("The behaviour observes nothing. Give its agent a sensor.")
        if len(parts) > 1 and not multiple:
            _log.warning("Only the first observation is used. For all, set allow_multiple_obs.")
        self._parts, self._uint8, self._multiple = parts if multiple else parts[:1], uint8, multiple
        spaces = [
            Box(-np.inf, np.inf, (sum(specs[index].shape[0] for index in part),))
            if part is vectors
            else sensor_space(specs[part[0]], uint8)
            for part in self._parts
        ]
        self.space: Space[Any] = Tuple(spaces) if multiple else spaces[0]

    def batch(self, obs: Sequence[NDArray[Any]]) -> Any:
        """Return new arrays with a row for each agent."""
        found = [np.concatenate([obs[index] for index in part], axis=1) for part in self._parts]
        found = [to_bytes(one) if self._uint8 and one.ndim == 4 else one for one in found]
        return tuple(found) if self._multiple else found[0]

    def row(self, batch: Any, row: int) -> Any:
        """Return one agent's part of a batch."""
        return tuple(one[row] for one in batch) if self._multiple else batch[row]

    def picture(self, obs: Sequence[NDArray[Any]]) -> NDArray[np.uint8] | None:
        """Return the first agent's first image."""
        return as_picture(obs[self._images[0]][0]) if self._images else None


class ActionView:
    """One branch is a Discrete. So are several once flattened, the last varying fastest."""

    def __init__(self, spec: ActionSpec, flatten: bool = False) -> None:
        self._spec, self._is_flat = spec, flatten and spec.discrete_size > 1
        sizes = (math.prod(spec.discrete_branches),) if self._is_flat else spec.discrete_branches
        self.space = action_space(ActionSpec(spec.continuous_size, sizes), plain_discrete=True)

    def to_unity(self, actions: Any, count: int) -> ActionTuple:
        """Return the actions of ``count`` agents. Hybrid ones come as a pair of batches."""
        size, branches = self._spec
        try:
            continuous, discrete = (
                actions if size and branches else (actions, ()) if size else ((), actions)
            )
            if self._is_flat:
                discrete = np.column_stack(np.unravel_index(np.ravel(discrete), branches))
            found = ActionTuple(
                np.reshape(continuous, (count, size)), np.reshape(discrete, (count, len(branches)))
            )
            if branches and ((found.discrete < 0) | (found.discrete >= branches)).any():
                raise ValueError
        except (TypeError, ValueError):
            raise UnityActionException(f"{actions!r:.200} does not fit {self.space}.") from None
        return found

    def allowed(self, decisions: DecisionSteps) -> NDArray[np.bool_] | None:
        """Return a row of flags for each agent, true where a choice is allowed."""
        if decisions.action_mask is None:
            return None
        first, *rest = (~one for one in decisions.action_mask)
        if not self._is_flat:
            return np.hstack([first, *rest])
        for one in rest:
            first = (first[:, :, None] & one[:, None]).reshape(len(first), -1)
        return first
