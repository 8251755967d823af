"""Members of a space, however nested, as the rows of one array."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from numpy.typing import NDArray

from rollick.envs._errors import UsageError
from rollick.envs.spaces._columns import MisfitError, missing_key, stack
from rollick.envs.spaces._kinds import MAX_ENTITIES, Entities, parts, walk


def split(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Return a packed array's leaves as views, in order. An unstructured array is its only leaf."""
    names = array.dtype.names
    return [array] if names is None else [leaf for name in names for leaf in split(array[name])]


class Layout:
    """How a space's members lie in an array, one row each.

    A Dict or a Tuple gives a structured array, whose fields are the keys or ``"0"``, ``"1"`` and
    so on. Packing checks shapes and types, not bounds, and ignores keys that the space lacks.

    Args:
        space: A Box, Discrete, MultiDiscrete, MultiBinary or Sequence, or Dicts and Tuples of them.

    Attributes:
        space: That space.
        shape: The shape of one row, which is ``()`` if the array is structured.
        dtype: The array's type.
        leaves: The dotted path and the packed space of each leaf, in order.

    Raises:
        UsageError: For any other space.

    Example:
        >>> layout = Layout(Dict({"speed": Box(0, 9, (2,)), "gear": Discrete(5)}))
        >>> rows = layout.pack([{"gear": 3, "speed": [1, 2]}, {"gear": 0, "speed": [0, 0]}])
        >>> rows["gear"].tolist(), [leaf.shape for leaf in split(rows)]
        ([3, 0], [(2,), (2, 2)])
    """

    def __init__(self, space: Space[Any]) -> None:
        found = {".".join(map(str, keys)): leaf for keys, leaf in walk(space)}
        self.space = space
        self._packers = [_packer(leaf) for _, leaf in walk(space)]
        if not found or len(found) != len(self._packers):
            raise UsageError(f"{space} must hold something, and each thing under its own name.")
        self.leaves: list[tuple[str, Space[Any]]] = [
            (path, packer.space) for path, packer in zip(found, self._packers, strict=True)
        ]
        self._bare = self._packers[0] if parts(space) is None else None
        row = _row_type(space, iter(self._packers))
        self.shape: tuple[int, ...] = row.shape
        self.dtype: np.dtype[Any] = row.base

    def pack(self, members: Sequence[Any]) -> NDArray[Any]:
        """Return an array with a row for each member.

        Raises:
            ValueError: If one does not fit the space. It names the place and the cause.
        """
        if self._bare is not None:
            return self._bare.pack(members)
        return self._pack_columns(_columns(self.space, members))

    def pack_batch(self, batch: Any) -> NDArray[Any]:
        """Pack a batch as a Gymnasium vector env gives it, a list of members, or a packed array.

        Raises:
            ValueError: As :meth:`pack` does.
        """
        if self._bare is not None:
            return self._bare.pack(batch)
        if isinstance(batch, np.ndarray | np.void) and batch.dtype.names is not None:
            if batch.dtype.names != self.dtype.names or batch.ndim != 1:
                raise MisfitError(f"an array of {batch.dtype} and shape {batch.shape} as ")
            rows = np.asarray(batch)
            return rows if rows.dtype == self.dtype else self._pack_columns(split(rows))
        if isinstance(batch, Mapping) or (
            isinstance(batch, tuple) and isinstance(self.space, Tuple)
        ):
            return self._pack_columns([leaf for (leaf,) in _columns(self.space, [batch])])
        if not isinstance(batch, Sequence | np.ndarray):
            raise MisfitError(f"{batch!r:.80} as ", ", not a batch")
        return self._pack_columns(_columns(self.space, batch))

    def unpack(self, array: NDArray[Any]) -> list[Any]:
        """Return each row as a member of the space. Arrays in them are views of ``array``."""
        if self._bare is not None:
            return self._bare.unpack(array)
        leaves = zip(self._packers, split(array), strict=True)
        return _members(self.space, (packer.unpack(leaf) for packer, leaf in leaves), len(array))

    def unpack_batch(self, array: NDArray[Any]) -> Any:
        """Return the rows in the form that Gymnasium's vector envs use."""
        if self._bare is not None:
            return self._bare.unpack_batch(array)
        leaves = zip(self._packers, split(array), strict=True)
        return self.nest(packer.unpack_batch(leaf.copy()) for packer, leaf in leaves)

    def join(self, leaf_arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Undo :func:`split`, casting each leaf to its type. There may be several leading axes."""
        if self._bare is not None:
            return np.asarray(leaf_arrays[0], self.dtype)
        first = leaf_arrays[0]
        # Zeros, so that the padding between fields is the same from run to run.
        array = np.zeros(first.shape[: first.ndim - len(self._packers[0].shape)], self.dtype)
        for view, leaf in zip(split(array), leaf_arrays, strict=True):
            view[...] = leaf
        return array

    def nest(self, items: Iterable[Any]) -> Any:
        """Arrange one item for each leaf in dicts and tuples, as the space arranges its leaves."""
        if self._bare is not None:
            return next(iter(items))
        return _members(self.space, ([item] for item in items), 1)[0]

    def _pack_columns(self, columns: Sequence[Any]) -> NDArray[Any]:
        leaves: list[NDArray[Any]] = []
        for (path, _), packer, column in zip(self.leaves, self._packers, columns, strict=True):
            try:
                leaves.append(packer.pack(column))
            except MisfitError as error:
                raise error.within(path) from None
            if len(leaves[-1]) != len(leaves[0]):
                raise MisfitError(f"{len(leaves[-1])} rows of ", f", not {len(leaves[0])}", path)
        return self.join(leaves)


class _ArrayPacker:
    """Packs a leaf whose members are arrays already."""

    def __init__(self, space: Any) -> None:
        self.space, self.shape, self.dtype = space, space.shape, np.dtype(space.dtype)
        self._keeps_arrays = not self.shape and not isinstance(space, Discrete)

    def pack(self, members: Any) -> NDArray[Any]:
        return stack(members, self.shape, self.dtype)

    def unpack(self, array: NDArray[Any]) -> list[Any]:
        if self._keeps_arrays:
            return [array[row, ...] for row in range(len(array))]
        return list(array)

    def unpack_batch(self, array: NDArray[Any]) -> Any:
        return array


class _ListPacker(_ArrayPacker):
    """Packs lists of entities, as :class:`BoundedSequence` describes."""

    def __init__(self, space: spaces.Sequence) -> None:
        self._entity, self._is_stacked = Layout(space.feature_space), space.stack
        if not space.feature_space.is_np_flattenable:
            raise UsageError(f"The entities of {space} cannot hold lists themselves.")
        flat: Any = spaces.flatten_space(space.feature_space)
        rows = getattr(space, "limit", MAX_ENTITIES), 1
        low, high = np.append(np.minimum(flat.low, 0), 0), np.append(np.maximum(flat.high, 0), 1)
        low, high = (np.tile(bound.astype(np.float32), rows) for bound in (low, high))
        super().__init__(Entities(low, high))

    def pack(self, members: Any) -> NDArray[Any]:
        if isinstance(members, np.ndarray) and members.shape[1:] == self.shape:
            return super().pack(members)
        try:
            if self._is_stacked:
                lists = [self._entity.pack_batch(member) for member in members]
                lengths = np.array([len(one) for one in lists], np.intp)
                entities = np.concatenate(lists or [self._entity.pack([])])
            else:
                lengths = np.array([len(member) for member in members], np.intp)
                entities = self._entity.pack([one for member in members for one in member])
        except TypeError:
            raise MisfitError("something other than a list as ") from None
        array, limit = np.zeros((len(lengths), *self.shape), self.dtype), self.shape[0]
        if len(entities):
            if lengths.max() > limit:
                advice = f", but the limit is {limit}. Raise max_entities"
                raise MisfitError(f"{lengths.max()} entities in ", advice)
            array[np.arange(limit) < lengths[:, None]] = self._flatten(entities)
        return array

    def unpack(self, array: NDArray[Any]) -> list[Any]:
        space = self._entity.space
        lists = [[spaces.unflatten(space, row[:-1]) for row in rows if row[-1]] for rows in array]
        if self._is_stacked:
            return [self._entity.unpack_batch(self._entity.pack(one)) for one in lists]
        return [tuple(one) for one in lists]

    def unpack_batch(self, array: NDArray[Any]) -> Any:
        return tuple(self.unpack(array))

    def _flatten(self, entities: NDArray[Any]) -> NDArray[np.float32]:
        rows, start = np.zeros((len(entities), self.shape[1]), np.float32), 0
        for (path, space), leaf in zip(self._entity.leaves, split(entities), strict=True):
            values = leaf.reshape(len(rows), -1)
            if isinstance(space, Discrete | MultiDiscrete):
                sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec).astype(int)
                chosen = values.astype(int) - np.ravel(space.start)
                if ((chosen < 0) | (chosen >= sizes)).any():
                    raise MisfitError("an entity in ", f" that is outside {space}", path)
                np.put_along_axis(rows, start + np.cumsum(sizes) - sizes + chosen, 1, axis=1)
                start += sizes.sum()
            else:
                rows[:, start : start + values.shape[1]] = values
                start += values.shape[1]
        rows[:, -1] = 1
        return rows


def _packer(space: Space[Any]) -> _ArrayPacker:
    if isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        return _ArrayPacker(space)
    if isinstance(space, spaces.Sequence):
        return _ListPacker(space)
    raise UsageError(
        f"{space} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary or Sequence, "
        "or a Dict or Tuple of them."
    )


def _row_type(space: Space[Any], packers: Iterator[_ArrayPacker]) -> np.dtype[Any]:
    inside = parts(space)
    if inside is None:
        packer = next(packers)
        return np.dtype((packer.dtype, packer.shape))
    # Aligned, or PyTorch could not view the leaves.
    return np.dtype([(str(key), _row_type(one, packers)) for key, one in inside.items()], True)


def _columns(space: Space[Any], members: Any) -> list[Any]:
    """Return, for each leaf, its value in each member."""
    inside = parts(space)
    if inside is None:
        return [members]
    if isinstance(space, Tuple):
        for member in members:
            listed = isinstance(member, tuple | list) or np.ndim(member) > 0
            if not listed or len(member) != len(inside):
                raise MisfitError(f"{member!r:.80} as ", f", not a tuple of {len(inside)}")
    columns = []
    for key, part in inside.items():
        try:
            columns += _columns(part, [member[key] for member in members])
        except MisfitError as error:
            raise error.within(str(key)) from None
        except (LookupError, TypeError):
            raise missing_key(key) from None
    return columns


def _members(space: Space[Any], columns: Iterator[list[Any]], count: int) -> list[Any]:
    """Undo :func:`_columns`."""
    inside = parts(space)
    if inside is None:
        return next(columns)
    below = [_members(part, columns, count) for part in inside.values()]
    rows = zip(*below, strict=True) if below else [()] * count
    if isinstance(space, Dict):
        return [dict(zip(inside, row, strict=True)) for row in rows]
    return list(rows)
