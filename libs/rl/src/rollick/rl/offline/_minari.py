"""Minari data sets, through the Minari library."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from gymnasium.spaces import Dict, Space, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from numpy.typing import NDArray

from rollick.envs.spaces import Layout
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._episodes import jumps
from rollick.rl.offline._errors import DataError, Unreadable, check_inflation, located
from rollick.rl.offline._paths import File
from rollick.rl.offline._pieces import Piece, as_column
from rollick.rl.offline._reader import Description

# Minari has no place for these but an episode's infos.
_IN_INFOS = {name: f"rollick_{name}" for name in ("log_probs", "overshoot", "masks", "next_masks")}


def minari_pieces(file: File, limit: int) -> Iterator[Piece]:
    """Read a data set's ``data`` folder, an episode at a time."""
    with located(str(file), Exception), _on_this_machine(file) as folder:
        metadata = MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise Unreadable("its metadata has no spaces, and finding them would run code it names")
        _check_size(folder / "main_data.hdf5", limit)
        storage = MinariStorage.read(folder)
        spaces = storage.observation_space, storage.action_space
        description = Description(*spaces, **metadata.get("rollick", {"action_units": "env"}))
        for episode in storage.get_episodes(range(storage.total_episodes)):
            with located(f"{file}, episode {episode['id']}"):
                columns = _columns(episode)
            yield Piece(columns, str(file), "episode", int(episode["id"]), description=description)


def write_minari(
    episodes: Iterable[SampleBatch], folder: Path, dataset_id: str, description: Description
) -> None:
    """Write a data set in HDF5, with images kept exact."""
    spaces: Any = description.observation_space, description.action_space
    storage = MinariStorage.new(folder / "data", *spaces, jpeg_encoding=False)
    ours = {name: getattr(description, name) for name in ("action_units", "marks_time_limits")}
    storage.update_metadata(
        {"dataset_id": dataset_id, "minari_version": minari.__version__, "rollick": ours}
    )
    storage.update_episodes(_buffer(one, number, *spaces) for number, one in enumerate(episodes))


@contextmanager
def _on_this_machine(file: File) -> Iterator[Path]:
    if file.is_local:
        yield Path(file.path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        file.system.get(file.path, f"{scratch}/data", recursive=True)
        yield Path(scratch, "data")


def _check_size(path: Path, limit: int) -> None:
    """HDF5 can state a vast array and store none of it. Minari loads an episode whole."""
    if not path.exists():
        return
    stored, inflated = path.stat().st_size, 0

    def count(name: bytes) -> None:
        nonlocal inflated
        item = h5py.h5o.open(data.id, name)
        if isinstance(item, h5py.h5d.DatasetID):
            inflated += item.get_space().get_simple_extent_npoints() * item.get_type().get_size()

    with h5py.File(path, "r") as data:
        h5py.h5o.visit(data.id, count)
    check_inflation(inflated, stored, limit)


def _columns(episode: dict[str, Any]) -> dict[str, NDArray[Any]]:
    obs, steps = as_column(episode["observations"], "obs"), len(episode["rewards"])
    columns = {
        "obs": obs[:-1],
        "next_obs": obs[1:],
        "actions": as_column(episode["actions"], "actions"),
        "rewards": as_column(episode["rewards"], "rewards"),
        "terminated": as_column(episode["terminations"], "terminated"),
        "truncated": as_column(episode["truncations"], "truncated"),
        "t": np.arange(steps),
    }
    infos = episode.get("infos") or {}
    columns |= {name: infos[key][1:] for name, key in _IN_INFOS.items() if key in infos}
    if "masks" not in columns and len(masks := infos.get("action_mask", ())) == steps + 1:
        columns |= {"masks": masks[:-1], "next_masks": masks[1:]}
    lengths = {name: len(column) for name, column in columns.items()}
    if set(lengths.values()) != {steps}:
        raise Unreadable(f"columns are of unequal length: {json.dumps(lengths)}")
    return columns


def _buffer(
    episode: SampleBatch, number: int, observation_space: Space[Any], action_space: Space[Any]
) -> EpisodeBuffer:
    obs, next_obs = episode["obs"], episode["next_obs"]
    # As if the steps were consecutive, which is what Minari takes them to be.
    broken = np.flatnonzero(jumps(episode.replace(t=np.arange(len(episode)))))
    if len(broken):
        raise DataError(
            f"In episode {number}, the next_obs of step {broken[0]} is not the obs of the step "
            "after it, which Minari cannot hold. Convert to Parquet."
        )
    truncated = episode["truncated"].copy()
    # Every Minari episode has an ending.
    truncated[-1] = not episode["terminated"][-1]
    # Infos have an entry for the reset too.
    infos = {
        key: np.concatenate([np.zeros_like(episode[name][:1]), episode[name]])
        for name, key in _IN_INFOS.items()
        if name in episode
    }
    fields: dict[str, Any] = {
        "observations": _nested(np.concatenate([obs, next_obs[-1:]]), observation_space),
        "actions": _nested(episode["actions"], action_space),
        "rewards": episode["rewards"],
        "terminations": episode["terminated"],
        "truncations": truncated,
    }
    return EpisodeBuffer(**fields, infos=infos)


def _nested(column: NDArray[Any], space: Space[Any]) -> Any:
    return Layout(space).unpack_batch(column) if isinstance(space, Dict | Tuple) else column
