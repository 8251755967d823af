"""Action masks, from each form in which users give them to one row of flags."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Space
from numpy.typing import NDArray

from rollick.envs.spaces._columns import MisfitError, is_numeric
from rollick.envs.spaces._kinds import parts, walk

MASK_KEY = "action_mask"
"""The key under which an observation or an info holds its mask."""


def without_mask(observation_space: Space[Any]) -> Space[Any]:
    """Return a Dict without its :data:`MASK_KEY`, and any other space as it is."""
    if isinstance(observation_space, Dict) and MASK_KEY in observation_space.spaces:
        return Dict([pair for pair in observation_space.spaces.items() if pair[0] != MASK_KEY])
    return observation_space


def branches(action_space: Space[Any]) -> tuple[int, ...]:
    """Return the size of each discrete choice in an action, in the order of the space's leaves.

    Each bit of a MultiBinary is a choice between two.
    """
    sizes: list[int] = []
    for _, leaf in walk(action_space):
        if isinstance(leaf, Discrete):
            sizes.append(int(leaf.n))
        elif isinstance(leaf, MultiDiscrete):
            sizes += leaf.nvec.ravel().tolist()
        elif isinstance(leaf, MultiBinary):
            sizes += [2] * int(np.prod(leaf.shape))
    return tuple(sizes)


def pack_masks(action_space: Space[Any], masks: Any) -> NDArray[np.bool_]:
    """Return a batch of masks as flags, a row each, with the :func:`branches` side by side.

    Args:
        action_space: The space that is masked.
        masks: For each row, those flags (or 0s and 1s), or what ``action_space.sample(mask=...)``
            takes. ``None``, for a row or a part of one, allows everything. A dict or a tuple of
            batched arrays, as a vector env gives, works too.

    Raises:
        ValueError: If a mask has the wrong size, or allows nothing in some branch.

    Example:
        >>> pack_masks(MultiDiscrete([2, 3]), [([1, 0], [0, 1, 1])]).astype(int).tolist()
        [[1, 0, 0, 1, 1]]
    """
    form = MaskForm(action_space)
    flags = form.pack(masks)
    if form.any_stuck(flags):
        raise ValueError("A mask allows no action" + (" in one branch." if form.many else "."))
    return flags


class MaskForm:
    """Reads the masks of one action space.

    Attributes:
        size: How many flags a mask has.
        many: Whether there are several branches.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._space, self._sizes = space, branches(space)
        self.size, self.many = sum(self._sizes), len(self._sizes) > 1
        self._starts = np.cumsum((0, *self._sizes))[:-1]
        self._parts = {key: MaskForm(part) for key, part in (parts(space) or {}).items()}
        if isinstance(space, MultiDiscrete):
            self._parts = {index: MaskForm(space[index]) for index in range(len(space.nvec))}

    def pack(self, masks: Any) -> NDArray[np.bool_]:
        """Return a batch of masks as flags, whether or not they allow anything."""
        if not self.size:
            raise MisfitError("", f" as a mask, but {self._space} has no discrete action")
        if isinstance(masks, Mapping) or (self._parts and _holds_batches(masks)):
            masks = list(_rows(masks))
        array = _numbers(masks)
        if array is not None and not array.ndim:
            raise MisfitError(f"{masks!r} as ", ", not a batch of masks")
        # Rows of one array for each part may be the right size in all, but not part by part.
        if array is not None and len(array) and (array.ndim < 3 or not self._parts):
            return self._flags(array.reshape(len(array), -1))
        return np.array([self._row(mask) for mask in masks], np.bool_).reshape(-1, self.size)

    def open_branches(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return, for each row and branch, whether anything is allowed."""
        return np.logical_or.reduceat(flags, self._starts, axis=1)

    def any_stuck(self, flags: NDArray[np.bool_]) -> bool:
        """Tell whether some row allows nothing in some branch."""
        allowed = self.open_branches(flags)
        return bool(np.count_nonzero(allowed) != allowed.size)

    def unstuck(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return flags in which a branch that allowed nothing allows everything."""
        return flags | np.repeat(~self.open_branches(flags), self._sizes, axis=1)

    def _row(self, mask: Any) -> NDArray[np.bool_]:
        if mask is None:
            return np.ones(self.size, np.bool_)
        array = _numbers(mask)
        if array is not None and (array.ndim < 2 or not self._parts):
            return self._flags(array.reshape(1, -1)).ravel()
        if isinstance(mask, Mapping) and self._parts and mask.keys() <= self._parts.keys():
            given = [mask.get(key) for key in self._parts]
        elif isinstance(mask, tuple | list | np.ndarray) and len(mask) == len(self._parts) > 0:
            given = list(mask)
        else:
            raise MisfitError(f"{mask!r:.80} as ", f", which is no mask of {self._space}")
        pairs = zip(self._parts.values(), given, strict=True)
        return np.concatenate([part._row(one) for part, one in pairs])

    def _flags(self, array: NDArray[Any]) -> NDArray[np.bool_]:
        if array.shape[1] != self.size:
            if (
                isinstance(self._space, MultiBinary)
                and array.shape[1] * 2 == self.size
                and array.dtype != np.bool_
                and np.isin(array, (0, 1, 2)).all()
            ):
                # Gymnasium's form, in which 0 and 1 force a bit and 2 leaves it free.
                return np.stack([array != 1, array != 0], axis=2).reshape(len(array), -1)
            needs = f", but a mask of {self._space} needs {self.size} flags"
            raise MisfitError(f"{array.shape[1]} flags in ", needs)
        flags = array.astype(np.bool_, copy=False)
        # A mask that is added to logits allows its zeros, and would be read inside out.
        if flags is not array and np.count_nonzero(flags != array):
            raise MisfitError(f"{array[flags != array][0]} in ", ", but a mask holds 0s and 1s")
        return flags


def _numbers(value: Any) -> NDArray[Any] | None:
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if is_numeric(array) else None


def _holds_batches(value: Any) -> bool:
    """Tell a tuple of batched parts from a tuple of rows."""
    if not isinstance(value, Mapping | tuple):
        return False
    inside = value.values() if isinstance(value, Mapping) else value
    return any(getattr(one, "ndim", 0) > 1 or _holds_batches(one) for one in inside)


def _rows(batch: Any) -> Any:
    if batch is None:
        return repeat(None)
    if isinstance(batch, Mapping):
        given = {key: _rows(one) for key, one in batch.items() if one is not None}
        return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=False)]
    if isinstance(batch, tuple) and _holds_batches(batch):
        return list(zip(*map(_rows, batch), strict=False))
    return batch
