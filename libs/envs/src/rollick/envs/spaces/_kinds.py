"""Spaces that tell a model more than Gymnasium's do, and walks over nested spaces."""

from collections.abc import Callable, Iterator
from typing import Any

from gymnasium.spaces import Box, Dict, Sequence, Space, Tuple

MAX_ENTITIES = 64


class Entities(Box):
    """A Box of shape ``(limit, features)`` with a row an entity. Rows of all zeros are padding."""


class Goal(Box):
    """A Box that says what the agent should achieve, and that a model may be conditioned on."""


class Stacked(Box):
    """A Box whose first axis holds the latest frames, oldest first."""


class BoundedSequence(Sequence):
    """A list of at most ``limit`` entities.

    It packs as :class:`Entities`. Each row is an entity, flattened as Gymnasium would, and then a
    1, which tells an entity of all zeros from padding.

    Args:
        space: The space of one entity.
        limit: The most entities that a list may hold.
        seed: For sampling.
        stack: Whether a list is given as batched arrays instead of a tuple.
    """

    def __init__(
        self,
        space: Space[Any],
        limit: int = MAX_ENTITIES,
        *,
        seed: int | None = None,
        stack: bool = False,
    ) -> None:
        super().__init__(space, seed=seed, stack=stack)
        self.limit = limit

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """Return a random list. Unless told otherwise, each length is as likely as any other."""
        if mask is None and probability is None:
            mask = int(self.np_random.integers(1, self.limit, endpoint=True)), None
        return super().sample(mask, probability)

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and self.limit == getattr(other, "limit", self.limit)

    def __repr__(self) -> str:
        return f"BoundedSequence({self.feature_space}, {self.limit}, stack={self.stack})"


def parts(space: Space[Any]) -> dict[Any, Space[Any]] | None:
    """Return the spaces directly inside a Dict or Tuple, by key or index, or else ``None``."""
    if isinstance(space, Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, Tuple) else None


def walk(
    space: Space[Any], keys: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Space[Any]]]:
    """Yield each leaf of a space, after the keys that lead to it."""
    inside = parts(space)
    if inside is None:
        yield keys, space
    else:
        for key, part in inside.items():
            yield from walk(part, (*keys, key))


def map_leaves(change: Callable[[Space[Any]], Space[Any]], space: Space[Any]) -> Space[Any]:
    """Return a space of the same build, whose leaves have been through ``change``."""
    if isinstance(space, Dict):
        # As pairs, since Dict would sort a mapping.
        return Dict([(key, map_leaves(change, part)) for key, part in space.spaces.items()])
    if isinstance(space, Tuple):
        return Tuple([map_leaves(change, part) for part in space.spaces])
    return change(space)


def bounded(space: Space[Any], limit: int = MAX_ENTITIES) -> Space[Any]:
    """Return a space in which each Sequence that had no limit has ``limit``."""

    def bound(leaf: Space[Any]) -> Space[Any]:
        if isinstance(leaf, Sequence) and not isinstance(leaf, BoundedSequence):
            return BoundedSequence(leaf.feature_space, limit, stack=leaf.stack)
        return leaf

    return map_leaves(bound, space)
