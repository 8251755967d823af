"""Between the values that an env deals in and the arrays of the batch interface."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from rollick.envs._errors import EnvError
from rollick.envs.spaces import MASK_KEY, Layout, without_mask
from rollick.envs.spaces._columns import MisfitError, is_numeric, missing_key, stack
from rollick.envs.spaces._kinds import bounded
from rollick.envs.spaces._masks import MaskForm

_REWARD = np.dtype(np.float64)


class Translator:
    """Packs what the agents of one behaviour are given, and blames the env for what does not fit.

    Attributes:
        observed: The layout of an observation, without its mask.
        actions: The layout of an action.
        form: The form of a mask.
        mask_is_observed: Whether masks are in the observations instead of the infos.
    """

    def __init__(
        self, name: str, observes: Space[Any], acts: Space[Any], max_entities: int
    ) -> None:
        self.name, self.actions, self.form = name, Layout(acts), MaskForm(acts)
        # With nothing to mask, a key of that name is one more thing to observe.
        seen = without_mask(observes) if self.form.size else observes
        self.observed = Layout(bounded(seen, max_entities))
        # Once an env has given a mask, it is taken to give one at every step.
        self.mask_is_observed = self._is_masked = seen is not observes

    def observations(self, members: Sequence[Any], field: str = "observation") -> NDArray[Any]:
        """Pack an observation for each agent."""
        try:
            return self.observed.pack(members)
        except MisfitError as error:
            raise blame(self.name, field, error) from None

    def masks(self, observed: Sequence[Any], infos: Sequence[Any]) -> NDArray[np.bool_] | None:
        """Pack the masks in each agent's observation or info, if the env gives any."""
        if self.mask_is_observed:
            try:
                masks = [one[MASK_KEY] for one in observed]
            except (LookupError, TypeError):
                raise blame(self.name, "observation", missing_key(MASK_KEY)) from None
            return self.pack_masks(masks)
        if self._is_masked or (
            self.form.size and any(infos) and any(MASK_KEY in info for info in infos if info)
        ):
            return self.pack_masks([info.get(MASK_KEY) if info else None for info in infos])
        return None

    def pack_masks(self, masks: Any) -> NDArray[np.bool_]:
        """Pack a batch of masks."""
        self._is_masked = True
        try:
            return self.form.pack(masks)
        except MisfitError as error:
            raise blame(self.name, "action mask", error) from None

    def allow_all(self, rows: int) -> NDArray[np.bool_] | None:
        """Return the masks for a step at which the env gave none."""
        return np.ones((rows, self.form.size), np.bool_) if self._is_masked else None

    def final(self, masks: NDArray[np.bool_] | None) -> NDArray[np.bool_] | None:
        """Return masks as endings hold them. Many envs allow nothing once an episode is over."""
        return None if masks is None else self.form.unstuck(masks)

    def replaced(self, masks: Any, count: int, rows: Any, new: Any) -> NDArray[np.bool_] | None:
        """Return the masks of ``count`` agents, with ``new`` ones for those that restarted."""
        if new is None:
            return None
        result = np.ones((count, self.form.size), np.bool_) if masks is None else masks.copy()
        result[rows] = new
        return result


def blame(name: str, field: str, error: MisfitError) -> EnvError:
    """Return the error for an env whose ``field`` does not fit its space."""
    return EnvError(f"{name} returned {error.about(f'its {field}')}.")


def stack_rewards(name: str, earned: Sequence[Any]) -> NDArray[np.float64]:
    """Join one reward per agent into a new array."""
    try:
        return stack(earned, (), _REWARD)
    except MisfitError:
        pass
    try:
        # A reward computed from a one-element action is a one-element array.
        squeezed = [one if one is None else np.squeeze(one) for one in earned]
        return stack(squeezed, (), _REWARD)
    except MisfitError as error:
        raise blame(name, "reward", error) from None


def episode_stats(infos: Sequence[Any]) -> dict[str, NDArray[np.float64]]:
    """Return the numbers in each agent's last info as columns."""
    stats: dict[str, NDArray[np.float64]] = {}
    for row, info in enumerate(infos):
        for name, value in numbers_in(info) if info else ():
            if name not in stats:
                stats[name] = np.full(len(infos), np.nan)
            stats[name][row] = value
    return stats


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each single number in an info, after its path."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from numbers_in(value, f"{prefix}{key}/")
        elif isinstance(value, int | float):
            yield f"{prefix}{key}", value
        elif isinstance(value, np.generic | np.ndarray) and is_numeric(value) and value.size == 1:
            yield f"{prefix}{key}", value.item()
