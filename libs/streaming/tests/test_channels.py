import os
import threading
import time
import tracemalloc

import numpy as np
import psutil
import pytest

import rollick.runtime as rt
from rollick.streaming.channels import (
    Barrier,
    Channel,
    ChannelBrokenError,
    DataReader,
    DataWriter,
    MemoryTransport,
    Window,
)

PATIENCE = 60


def far(function, *arguments):
    """Run in another process: on Ray, on another node."""
    return rt.remote(resources={"far": 1}, max_retries=0)(function).remote(*arguments)


def in_memory(count=1, **window):
    transport = MemoryTransport()
    channels = [Channel(Window(**window), transport) for _ in range(count)]
    return DataWriter(channels), DataReader(channels)


def in_thread(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def write_all(channels, count):
    with DataWriter(channels) as writer:
        for index in range(count):
            for channel in range(len(channels)):
                writer.write(b"%d" % index if index % 100 else [index], channel)


def read_all(channels):
    reader, found = DataReader(channels), [[] for _ in channels]
    for message in reader:
        found[reader.channel].append(message[0] if type(message) is list else int(message))
    return found


def test_every_writer_to_every_reader_in_order(backend):
    grid = [[Channel(Window(messages=300)) for _ in range(2)] for _ in range(2)]
    reading = far(read_all, [row[0] for row in grid])
    writing = [far(write_all, row, 2000) for row in grid]
    assert read_all([row[1] for row in grid]) == rt.get(reading) == [list(range(2000))] * 2
    rt.get(writing)


def test_a_lone_message_or_a_burst_arrives_with_no_further_call(backend):
    there, back = Channel(), Channel()

    def echo():
        with DataWriter([back]) as writer:
            for message in DataReader([there]):
                writer.write(message)

    far(echo)
    writer, reader = DataWriter([there]), DataReader([back])
    for burst in (1, 1, 2, 500):
        for index in range(burst):
            writer.write(bytes([index % 256]))
        assert [reader.read(PATIENCE)[0] for _ in range(burst)] == [n % 256 for n in range(burst)]
    writer.close()
    assert list(reader) == []


def test_large_arrays_are_copied_at_the_write_and_then_never(backend):
    channel, array = Channel(Window(bytes=1000)), np.zeros(1 << 20, np.uint8)

    def look():
        return [
            (int(one["x"][-1]), one["x"].flags.owndata, one["x"].flags.writeable)
            for one in DataReader([channel])
        ]

    seen = far(look)
    with DataWriter([channel]) as writer:
        for value in range(5):
            array[:] = value
            writer.write({"x": array})
    assert rt.get(seen) == [(value, False, False) for value in range(5)]


def test_a_dead_writer_raises_after_its_messages_and_other_channels_go_on(backend):
    doomed, sound = Channel(), Channel()

    def write_and_die():
        writer = DataWriter([doomed])
        writer.write(b"last words")
        writer.flush()
        os._exit(1)

    reader = DataReader([doomed, sound])
    far(write_and_die)
    assert reader.read(PATIENCE) == b"last words"
    with pytest.raises(ChannelBrokenError, match="channel 0"):
        reader.read(PATIENCE)
    far(write_all, [sound], 2)
    assert list(reader) == [[0], b"1"]


def test_a_dead_reader_raises_in_a_writer_that_waits(backend):
    channel = Channel(Window(messages=2))
    far(lambda: DataReader([channel]).read() and os._exit(1))
    with pytest.raises(ChannelBrokenError):
        write_all([channel], 10**6)


def test_idle_channels_use_no_cpu(backend):
    if backend == "ray":
        pytest.skip("Ray's own processes never sleep")
    channel = Channel()
    reading = far(read_all, [channel])

    def is_asleep():
        me = psutil.Process()

        def usage():
            threads = [one.user_time + one.system_time for one in me.threads() if one.id != me.pid]
            return threads, [child.num_ctx_switches() for child in me.children()]

        before = usage()
        time.sleep(0.3)
        return before == usage()

    with DataWriter([channel]) as writer:
        writer.write(b"1")
        eventually(is_asleep)
    assert rt.get(reading) == [[1]]


@pytest.mark.parametrize("window", [{"messages": 50}, {"bytes": 50_000}])
def test_a_stalled_reader_holds_the_writer_to_its_window_in_flat_memory(window):
    writer, reader = in_memory(**window)
    tracemalloc.start()
    thread = in_thread(lambda: ([writer.write(bytes(1000)) for _ in range(20_000)], writer.close()))
    eventually(lambda: writer.statistics().blocked_seconds > 0.1)
    stalled, (_, peak) = writer.statistics(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (stalled.sent, stalled.in_flight, stalled.buffered, peak < 1_000_000) == (
        50,
        50,
        50,
        True,
    )
    assert len(list(reader)) == 20_000
    thread.join()


def test_a_full_channel_does_not_hold_back_another():
    transport = MemoryTransport()
    slow, quick = (Channel(Window(messages=4), transport) for _ in range(2))
    writer, reader = DataWriter([slow, quick]), DataReader([quick])
    for _ in range(7):
        writer.write(b"stuck", 0)
    for index in range(100):
        writer.write(index, 1)
        assert reader.read(PATIENCE) == index
    assert (writer.has_room(0), writer.has_room(1)) == (False, True)


def test_barriers_come_once_all_open_channels_have_reached_them():
    transport = MemoryTransport(seed=0)
    channels = [Channel(transport=transport) for _ in range(2)]
    (first, second), reader = (DataWriter([one]) for one in channels), DataReader(channels)
    first.write("before"), first.write_barrier(1), first.write("after")
    assert reader.read(PATIENCE) == "before"
    with pytest.raises(TimeoutError):
        reader.read(0.02)
    second.write("also before"), second.write_barrier(1)
    assert [reader.read(PATIENCE) for _ in range(3)] == ["also before", Barrier(1), "after"]
    first.write_barrier(2), in_thread(second.close)
    assert reader.read(PATIENCE) == Barrier(2)


def test_a_frozen_writer_sends_nothing_and_loses_nothing():
    writer, reader = in_memory()
    writer.freeze(), writer.write(b"a"), writer.write(b"b")
    with pytest.raises(TimeoutError):
        reader.read(0.02)
    writer.unfreeze()
    assert (reader.read(PATIENCE), reader.read(PATIENCE), writer.statistics().bundles) == (
        b"a",
        b"b",
        1,
    )


def test_closing_waits_for_the_reader_and_a_failure_is_not_an_ending():
    writer, reader = in_memory()
    writer.write(b"a")
    with pytest.raises(TimeoutError):
        writer.flush(0.02)
    thread = in_thread(writer.close)
    assert (reader.read(), thread.is_alive(), list(reader)) == (b"a", True, [])
    thread.join()
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"b")

    writer, reader = in_memory()
    with pytest.raises(ZeroDivisionError), writer:
        writer.write(1 / 0)
    with pytest.raises(ChannelBrokenError):
        reader.read()


def test_what_cannot_be_sent_is_refused_at_the_write():
    writer, reader = in_memory()
    with pytest.raises(TypeError, match="pickle"):
        writer.write(threading.Lock())
    writer.write(None)
    assert reader.read(PATIENCE) is None
    with pytest.raises(ValueError, match="at least one message"):
        Channel(Window(messages=0), MemoryTransport())


@pytest.mark.parametrize("kind", [DataReader, DataWriter])
def test_an_end_that_a_failed_task_dropped_raises_at_the_other(backend, kind):
    channel = Channel()
    far(lambda: kind([channel]) and 1 / 0)
    with pytest.raises(ChannelBrokenError):
        DataWriter([channel]).close(PATIENCE) if kind is DataReader else DataReader([channel]).read(
            PATIENCE
        )


def test_a_barrier_reaches_the_live_channels_though_one_is_broken():
    transport = MemoryTransport()
    channels = [Channel(transport=transport) for _ in range(3)]
    writer, readers = DataWriter(channels), [DataReader([one]) for one in channels]
    readers[1].close()
    with pytest.raises(ChannelBrokenError, match="channel 1"):
        writer.write_barrier(1)
    assert readers[0].read(PATIENCE) == readers[2].read(PATIENCE) == Barrier(1)
