"""Time a queue between two processes. Argument: channel, faster-fifo or multiprocessing."""

import json
import multiprocessing
import statistics
import sys
import time
from itertools import cycle, islice

import numpy as np

# Distinct, or pickling a bundle would send one message and refer to it again.
SMALL, ARRAYS = [b"%100d" % n for n in range(10_000)], [np.ones(2**20, np.uint8)]
PLAN = [("small", 300_000), ("small", 1_000_000), ("array", 100), ("array", 1000), ("lone", 500)]


def produce(put, await_turn):
    """Write each batch of the plan, one message at a time. Lone messages carry their time."""
    for kind, count in PLAN:
        await_turn()
        if kind == "lone":
            for _ in range(count):
                time.sleep(0.002)
                put(time.perf_counter())
        else:
            for message in islice(cycle(SMALL if kind == "small" else ARRAYS), count):
                put(message)


def consume(get, give_turn):
    """Read them one at a time, and return the figures. The first of each kind only warms up."""
    figures = {}
    for kind, count in PLAN:
        began = time.perf_counter()
        give_turn()
        if kind == "lone":
            delays = [-get() + time.perf_counter() for _ in range(count)]
            figures[kind] = statistics.median(delays) * 1e6
        else:
            for _ in range(count):
                get()
            figures[kind] = count / (time.perf_counter() - began)
    return figures


def through_channels():
    """Write in a task, and read here."""
    import rollick.runtime as rt
    from rollick.streaming import Channel, DataReader, DataWriter

    def task(data, turns):
        with DataWriter([data]) as writer, DataReader([turns]) as reader:
            produce(writer.write, reader.read)

    data, turns = Channel(), Channel()
    rt.remote(task).remote(data, turns)
    reader, writer = DataReader([data]), DataWriter([turns])
    return consume(reader.read, lambda: writer.write(b""))


def produce_into(queue, turns):
    """Write to a peer's queue."""
    produce(queue.put, turns.get)


def through_a_queue(kind):
    """Write in a child, and read here. Both queues hold what a channel's window does."""
    if kind == "faster-fifo":
        import faster_fifo
        import faster_fifo_reduction  # noqa: F401

        queue = faster_fifo.Queue(8 << 20)
    else:
        queue = multiprocessing.Queue(8192)
    turns = multiprocessing.Queue()
    multiprocessing.Process(target=produce_into, args=(queue, turns)).start()
    return consume(queue.get, lambda: turns.put(None))


if __name__ == "__main__":
    print(
        json.dumps(through_channels() if sys.argv[1] == "channel" else through_a_queue(sys.argv[1]))
    )
