"""Unity's demonstrations as transitions."""

from collections.abc import Iterator

import numpy as np

from rollick.envs.unity.demos import DemoError, DemoReader
from rollick.rl.batch import SampleBatch
from rollick.rl.offline._config import InputConfig
from rollick.rl.offline._errors import DataError, located
from rollick.rl.offline._mixing import join_common
from rollick.rl.offline._paths import File
from rollick.rl.offline._pieces import Piece
from rollick.rl.offline._reader import Description


def demo_pieces(file: File, config: InputConfig) -> Iterator[Piece]:
    """Pair each record that is not an ending with the next, which says what came of it."""
    try:
        with located(str(file), OSError), file.open() as stream:
            yield from _transitions(DemoReader(stream, pixel_order=config.pixel_order), str(file))
    except DemoError as error:
        raise DataError(
            str(error).replace("Give pixel_order", "Set input_config.pixel_order")
        ) from None


def _transitions(demo: DemoReader, name: str) -> Iterator[Piece]:
    behavior = demo.behavior
    description = Description(behavior.observation_space, behavior.action_space, "env")
    held: list[SampleBatch] = []
    count = opened = 0
    for records in _records(demo):
        numbers = count + np.arange(len(records))
        count += len(records)
        starts = np.maximum.accumulate(np.append(opened, np.where(records["done"], numbers + 1, 0)))
        opened = starts[-1]
        both = join_common([*held, records.replace(t=numbers - starts[:-1], numbers=numbers)])
        held = [both.take(slice(-1, None))]
        rows = np.flatnonzero(~both["done"][:-1])
        now, then = both.take(rows), both.take(rows + 1)
        columns = {
            "obs": now["obs"],
            "next_obs": then["obs"],
            "actions": (then if demo.actions_lag else now)["actions"],
            "rewards": then["rewards"],
            "terminated": then["done"] & ~then["max_step"],
            "truncated": then["done"] & then["max_step"],
            "t": now["t"],
        }
        if "masks" in both:
            columns |= {"masks": now["masks"], "next_masks": then["masks"]}
        places = (now["numbers"] + 1).tolist()
        yield Piece(columns, name, "record", places, description=description)


def _records(demo: DemoReader) -> Iterator[SampleBatch]:
    for records, taken in demo.batches():
        halves = [half for half in (taken.continuous, taken.discrete) if half.shape[1]]
        batch = SampleBatch(
            obs=demo.pack(records),
            actions=demo.behavior.action_layout.join(halves),
            rewards=records.rewards,
            done=records.done,
            max_step=records.max_step,
        )
        yield batch if records.masks is None else batch.replace(masks=records.masks)
