import errno
import os
import random
import time

import numpy as np
import psutil
import pytest

import rollick.runtime as rt
from rollick.runtime._local import store
from rollick.runtime.exceptions import OutOfDiskError

MIB = 1 << 20


@pytest.fixture
def runtime():
    rt.shutdown()  # A trainer in an earlier test may have started one.
    rt.init(num_cpus=1, object_store_memory=10 * MIB)
    yield
    rt.shutdown()


def filled(value, mebibytes=3):
    return np.full(mebibytes * MIB, value, np.uint8)


def test_free_space_never_overlaps_and_joins_up_again():
    rng, space, taken = random.Random(0), store.FreeSpace(1000), {}
    for _ in range(3000):
        if taken and rng.random() < 0.5:
            start = rng.choice(list(taken))
            space.give_back(start, taken.pop(start))
        elif (start := space.take(size := rng.randint(1, 90))) is not None:
            assert start + size <= 1000
            assert all(start + size <= other or other + n <= start for other, n in taken.items())
            taken[start] = size
    for start, size in taken.items():
        space.give_back(start, size)
    assert space.take(1000) == 0


def test_a_full_store_spills_to_disk_and_gives_the_room_back(runtime):
    make = rt.remote(lambda value: np.full(3 * MIB, value, np.uint8))
    refs = [rt.put(filled(value)) if value % 2 else make.remote(value) for value in range(8)]
    refs.append(rt.put(filled(8, 25)))
    last = rt.remote(lambda array: int(array[-1]))
    assert rt.get([last.remote(ref) for ref in refs]) == list(range(9))
    assert all((array == value).all() for value, array in enumerate(rt.get(refs)))
    assert "Disk: 0 " not in rt.memory_summary()
    del refs
    assert "Shared memory: 0 of 10,485,760 bytes. Disk: 0 bytes." in rt.memory_summary()


def test_dropped_objects_make_room_at_once(runtime):
    for value in range(10):
        ref = rt.put(filled(value, 8))
        assert "Disk: 0 " in rt.memory_summary()
        del ref


def test_an_array_in_use_keeps_its_block_through_a_flood_and_a_shutdown(runtime):
    arrays = [rt.get(rt.put(filled(1, size)))[5:] for size in (3, 20)]
    for _ in range(10):
        rt.put(filled(2)), rt.put(filled(2, 20))
    rt.shutdown()
    assert all((array == 1).all() for array in arrays)


def test_a_full_disk_is_an_error_after_which_all_still_works(runtime, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    kept = rt.put(filled(1))
    monkeypatch.setattr(store, "reserve", no_space)
    with pytest.raises(OutOfDiskError, match="No space left"):
        rt.put(filled(2, 20))
    with pytest.raises(OutOfDiskError):
        rt.get(rt.remote(lambda: bytes(20 * MIB)).remote())
    monkeypatch.undo()
    assert [array[0] for array in rt.get([kept, rt.put(filled(3, 20))])] == [1, 3]


def test_awkward_arrays(runtime):
    square = np.arange(250_000).reshape(500, 500)
    values = [square.T, square[::2, ::3], np.empty((0, 4)), np.array(3), np.array([{}, None])]
    for found, wanted in zip(rt.get(rt.put(values)), values, strict=True):
        np.testing.assert_array_equal(found, wanted)
        assert found.flags.aligned


def test_many_spilled_objects_take_few_descriptors_and_survive_for_a_queued_task(runtime):
    blocker = rt.remote(time.sleep).remote(600)
    queued = rt.remote(lambda array: int(array[-1])).remote(rt.put(filled(7)))
    arrays = [rt.get(rt.put(np.full(120_000, n % 256, np.uint8))) for n in range(1200)]
    assert [array[-1] for array in arrays] == [n % 256 for n in range(1200)]
    assert os.name == "nt" or psutil.Process().num_fds() < 200
    rt.cancel(blocker, force=True)
    assert rt.get(queued) == 7
