"""The reader of files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from rollick.envs import did_you_mean
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._assembly import Columns, Finish, Part, assemble
from rollick.rl.offline._config import ActionUnits
from rollick.rl.offline._errors import DataError, load_format, located
from rollick.rl.offline._fitting import Fitting, fit_actions, infer_units
from rollick.rl.offline._pieces import Naming, Piece, policy_name
from rollick.rl.offline._reader import Description, InputReader, IOContext

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""A file, folder, glob, fsspec URL or ``minari:ID``, or a list of them."""

_ROWS_TO_TELL_UNITS = 50_000


class DatasetReader(InputReader):
    """Streams logged data in any format that Rollick knows. It holds a few megabytes at a time.

    In its batches, ``agents`` is a number for each agent's episode. Nothing is skipped: what cannot
    be read raises :class:`DataError`.

    Args:
        paths: Where the data is. Folders are searched to any depth, in order of name.
        context: The settings, the shard, and the spaces to fit.
        storage_options: Arguments for fsspec's file system, such as an endpoint.

    Raises:
        DataError: If no file is there.
    """

    _only_json = False

    def __init__(
        self,
        paths: Paths,
        context: IOContext | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._sources = [os.fspath(path) for path in listed]
        self._context = context or IOContext()
        self._naming = Naming(self._context.config)
        self._files = load_format("_paths").find_files(self._sources, storage_options)

    def __repr__(self) -> str:
        return ", ".join(self._sources)

    def __iter__(self) -> Iterator[SampleBatch]:
        return (part.batch for part in self._parts(sole=True))

    def parts(self) -> Iterator[Part]:
        """Make one pass over the steps of every policy, or of the one that the config names."""
        return self._parts(sole=False)

    @property
    def files(self) -> list[str]:
        """The files of all shards."""
        return [str(file) for file in self._files]

    @property
    def unused_columns(self) -> list[str]:
        """The columns met so far that are not read, such as a model's other outputs."""
        return sorted(self._naming.unused)

    @cached_property
    def description(self) -> Description:
        """The context's spaces, or else those that the first file states."""
        first = next(self._pieces(self._files, sole=False), None)
        return self._describe(first.description if first else Description())

    def _parts(self, sole: bool) -> Iterator[Part]:
        context, files = self._context, self._files
        index, count = context.worker_index, context.num_workers
        by_file = count == 1 or (len(files) >= count and self._numbers_steps)
        if by_file:
            # Neighbouring files stay together, since an episode may run on into the next.
            files = files[len(files) * index // count : len(files) * (index + 1) // count]
        horizon = context.config.horizon or context.time_limit
        for part in assemble(self._pieces(files, sole), horizon, self._finish):
            episodes = part.batch["agents"]
            if by_file:
                episodes[:] = episodes * count + index
                yield part
            elif (mine := episodes % count == index).any():
                yield replace(part, batch=part.batch.take(mine))

    @cached_property
    def _numbers_steps(self) -> bool:
        """Whether a file can be read alone. Without ``t``, a step's place is known by counting."""
        first = next(self._pieces(self._files, sole=False), None)
        return first is None or "t" in first.columns

    def _pieces(self, files: Sequence[Any], sole: bool) -> Iterator[Piece]:
        chosen = self._context.config.policy_id
        wanted = None if chosen is None else policy_name(chosen)
        seen: dict[str, None] = {}
        for piece in load_format("_formats").read_pieces(files, self._naming, self._only_json):
            seen[piece.policy_id] = None
            if wanted is None and sole and len(seen) > 1:
                raise DataError(
                    f"{piece.where(0) if len(piece) else self}: the data holds the policies "
                    f"{list(seen)}. Set input_config.policy_id to one of them."
                )
            if wanted in (None, piece.policy_id):
                yield piece
        if wanted is not None and wanted not in seen and len(files) == len(self._files):
            hint = did_you_mean(wanted, seen)
            raise DataError(f"{self} has no policy '{chosen}', only {list(seen)}.{hint}")

    def _describe(self, stated: Description) -> Description:
        """Return what will be true of the batches made from pieces that state this."""
        context = self._context
        if context.observation_space is not None:
            stated = replace(stated, observation_space=context.observation_space)
        if context.action_space is not None:
            return replace(stated, action_space=context.action_space, action_units="env")
        return replace(stated, action_units=stated.action_units or context.config.action_units)

    @cached_property
    def _finish(self) -> Finish:
        fittings: list[Fitting] = []

        def fitting(space: Any) -> Fitting:
            found = next((one for one in fittings if one.space is space), None)
            if found is None:
                fittings[:] = [*fittings[-15:], found := Fitting(space)]
            return found

        def finish(columns: Columns, stated: Description) -> Description:
            final = self._describe(stated)
            if final.observation_space is not None:
                for name in ("obs", "next_obs"):
                    columns[name] = fitting(final.observation_space).fit(columns[name], name)
                fitting(final.observation_space).warn_if_outside(columns["obs"])
            if final.action_space is not None:
                units = self._units(stated, final)
                fit_actions(columns, fitting(final.action_space), units)
            return final

        return finish

    def _units(self, stated: Description, final: Description) -> ActionUnits:
        """Return the units of a piece's actions, where there is a space to convert them to."""
        if self._context.action_space is None:
            return "env"
        if stated.action_units == "normalized":
            return "normalized"
        # Units mean nothing without their bounds, as when an env was wrapped to take [-1, 1].
        if stated.action_units and stated.action_space in (None, final.action_space):
            return stated.action_units
        return self._context.config.action_units or self._inferred_units

    @cached_property
    def _inferred_units(self) -> ActionUnits:
        """Judge by the start of the whole data set, so that every shard decides alike."""
        space = self._context.action_space
        assert space is not None
        fitting, sample = Fitting(space), []
        if not list(fitting.scaled(np.zeros((0, *fitting.layout.shape), fitting.layout.dtype))):
            return "env"

        def keep(columns: Columns, stated: Description) -> Description:
            if stated.action_units is None or stated.action_space not in (None, space):
                sample.append(fitting.fit(columns["actions"], "actions"))
            return stated

        for _ in assemble(self._pieces(self._files, sole=True), None, keep):
            if sum(map(len, sample)) >= _ROWS_TO_TELL_UNITS:
                break
        with located(repr(self)):
            return infer_units(fitting, sample)


class JsonReader(DatasetReader):
    """A :class:`DatasetReader` that takes only JSON lines, plain or in zip and gzip files.

    Args:
        paths: Where the data is.
        context: The settings, the shard, and the spaces to fit.
        storage_options: Arguments for fsspec's file system.
    """

    _only_json = True
