"""From any format to ours, RLlib's or Minari's."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from rollick.envs import UsageError
from rollick.rl._files import make_folder
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._dataset import DatasetReader
from rollick.rl.offline._episodes import whole_episodes
from rollick.rl.offline._errors import DataError, load_format
from rollick.rl.offline._fitting import Fitting
from rollick.rl.offline._summary import Summary, counted
from rollick.rl.offline._writers import JsonWriter, ParquetWriter


def convert(
    reader: DatasetReader,
    out: str | os.PathLike[str],
    format: Literal["parquet", "json", "minari"] = "parquet",
) -> dict[str, Summary]:
    """Write all of a reader's data to a new folder, which appears only if all goes well.

    Args:
        reader: The data.
        out: A folder or an fsspec URL that does not exist yet, or is empty. For Minari, its name is
            the data set's id, such as ``expert-v0``.
        format: What to write.

    Returns:
        A summary for each policy.
    """
    if format not in ("parquet", "json", "minari"):
        raise UsageError(f"format is {format!r}, but should be parquet, json or minari.")
    paths = load_format("_paths")
    system, target = paths.file_system(out, None)
    if system.exists(target) and (not system.isdir(target) or system.ls(target)):
        raise UsageError(f"{out} already exists, and is left as it is. Name a new folder.")
    name = target.rpartition("/")[2]
    if format == "minari" and not re.fullmatch(r"[-\w]+-v\d+", name):
        raise UsageError(f"Minari names a data set's folder NAME-vN, such as {name}-v0.")
    # On the same disk where that can be, so that the last step is a rename.
    beside = Path(target).parent if getattr(system, "local_file", False) else None
    if beside is not None:
        make_folder(beside)
    summaries: dict[str, Summary] = {}
    with tempfile.TemporaryDirectory(prefix=paths.UNFINISHED, dir=beside) as scratch:
        (folder := Path(scratch, name)).mkdir()
        if format == "minari":
            _to_minari(reader, folder, summaries)
        else:
            with (JsonWriter if format == "json" else ParquetWriter)(folder) as writer:
                for part in counted(reader.parts(), summaries):
                    writer.write(part.batch, part.policy_id, part.description)
        if not summaries:
            raise DataError(f"{reader} holds no transitions.")
        if beside is None:
            system.put(f"{folder}/", target, recursive=True)
        else:
            if system.exists(target):
                system.rmdir(target)
            folder.rename(target)
    return summaries


def _to_minari(reader: DatasetReader, folder: Path, summaries: dict[str, Summary]) -> None:
    """Read twice: Minari needs the spaces first."""
    unfinished: Counter[int] = Counter()
    for part in counted(reader.parts(), summaries):
        episodes, done = part.batch["agents"], part.batch["terminated"] | part.batch["truncated"]
        numbers, counts = np.unique(episodes, return_counts=True)
        unfinished.update(dict(zip(numbers.tolist(), counts.tolist(), strict=True)))
        for ended in episodes[done].tolist():
            del unfinished[ended]
    if len(summaries) > 1:
        raise DataError(
            f"{reader} holds the policies {list(summaries)}, and a Minari data set holds one. "
            "Set input_config.policy_id."
        )
    for summary in summaries.values():
        described = summary.description
        whole = whole_episodes(_fitted(reader, summary), unfinished)
        load_format("_minari").write_minari(whole, folder, folder.name, described)


def _fitted(reader: DatasetReader, summary: Summary) -> Iterator[SampleBatch]:
    described = summary.description
    assert described.observation_space is not None
    assert described.action_space is not None
    obs, actions = Fitting(described.observation_space), Fitting(described.action_space)
    fittings = {"obs": obs, "next_obs": obs, "actions": actions}
    for batch in reader:
        fitted = {name: one.fit(batch[name], name) for name, one in fittings.items()}
        yield SampleBatch(**{**batch.columns, **fitted})
