"""The two state machines, joined by pipes whose deliveries a seed interleaves."""

import random

import pytest

from rollick.streaming.channels import (
    Barrier,
    Event,
    EventKind,
    EventQueue,
    MemoryTransport,
    Window,
)
from rollick.streaming.channels._packets import BUNDLE, CONSUMED, END, PROBE
from rollick.streaming.channels._receiving import Receiving
from rollick.streaming.channels._sending import Lane, Sending


def test_the_urgent_lane_is_served_first_and_an_event_is_queued_once():
    queue, (a, b, c) = EventQueue(), (Event(EventKind.USER, n) for n in range(3))
    for event, urgent in [(a, False), (b, False), (a, False), (c, True), (b, True)]:
        queue.push(event, urgent=urgent)
    assert [queue.pop() for _ in range(4)] == [c, b, a, None]


def test_a_frozen_queue_keeps_its_events():
    queue, (a, b) = EventQueue(), (Event(EventKind.IDLE, n) for n in range(2))
    queue.push(a), queue.freeze(), queue.push(b)
    assert (queue.pop(), len(queue)) == (None, 2)
    queue.unfreeze()
    assert [queue.pop(), queue.pop()] == [a, b]


def sender(*windows):
    state = Sending()
    state.lanes += map(Lane, windows)

    def write(channel, *messages):
        state.lanes[channel].buffer += messages
        state.wrote(channel)
        return list(state.run())

    return state, write


def test_bundles_grow_only_under_load_and_the_position_is_refreshed_when_the_window_is_spent():
    state, write = sender(Window(messages=3))
    assert write(0, b"a") == [(0, (BUNDLE, 0, [b"a"], 1))]
    state.receive(0, (CONSUMED, 1, 1))
    assert (write(0, b"b"), state.lanes[0].consumed) == ([(0, (BUNDLE, 1, [b"b"], 1))], (0, 0))
    assert write(0, b"c", b"d", b"e", b"f") == [(0, (BUNDLE, 2, [b"c", b"d"], 2)), (0, (PROBE,))]
    assert (write(0, b"g"), state.lanes[0].consumed) == ([], (1, 1))
    state.receive(0, (CONSUMED, 4, 4)), state.close(0)
    assert list(state.run()) == [(0, (BUNDLE, 4, [b"e", b"f", b"g"], 3)), (0, (END,))]


def test_a_message_larger_than_the_window_passes_alone():
    state, write = sender(Window(bytes=10))
    assert write(0, b"a", b"x" * 50, b"b") == [(0, (BUNDLE, 0, [b"a"], 1)), (0, (PROBE,))]
    state.receive(0, (CONSUMED, 1, 1))
    assert list(state.run()) == [(0, (BUNDLE, 1, [b"x" * 50], 50)), (0, (PROBE,))]


def test_a_bundle_that_comes_twice_is_dropped_and_a_gap_breaks_the_channel():
    state = Receiving()
    state.add(Window())
    for first, message in [(0, b"a"), (0, b"a"), (1, b"b"), (3, b"d")]:
        state.receive(0, (BUNDLE, first, [message], 1))
    assert [state.take() for _ in range(3)] == [(0, [b"a"], 1), (0, [b"b"], 1), None]
    assert state.broken == [0]


def simulate(seed, stalled_reader):
    """Three writers, each with a channel to each of two readers. Messages name their epoch."""
    rng, transport = random.Random(seed), MemoryTransport(seed)
    window = Window(rng.choice([1, 2, 7, 100]), rng.choice([1, 40, 10_000]))
    writers, readers = [sender(window, window)[0] for _ in range(3)], [Receiving(), Receiving()]
    pipes = {
        (w, r): [end.open(lambda: None) for end in transport.pipe()]
        for r in range(2)
        for w in range(3)
    }
    for _, r in pipes:
        readers[r].add(window)
    written, read = ({pair: [] for pair in pipes} for _ in range(2))
    epochs, barriers, left = [0] * 3, [[], []], [rng.randint(0, 60) for _ in writers]

    def writer_step(w):
        state = writers[w]
        if left[w] and rng.random() < 0.1:
            epochs[w] += 1
            for r in range(2):
                state.lanes[r].buffer.append(Barrier(epochs[w])), state.wrote(r)
        elif left[w]:
            r, left[w] = rng.randrange(2), left[w] - 1
            written[w, r].append(bytes([epochs[w], left[w]]) + bytes(rng.choice([0, 9, 60])))
            state.lanes[r].buffer.append(written[w, r][-1]), state.wrote(r)
        else:
            state.close(0), state.close(1)
        (state.events.freeze if rng.random() < 0.2 else state.events.unfreeze)()
        for r in range(2):
            for packet in pipes[w, r][0].receive():
                state.receive(r, packet)
        for r, packet in state.run():
            pipes[w, r][0].send(packet)
            messages, size = (
                a - b
                for a, b in zip(state.lanes[r].sent, readers[r]._inputs[w].consumed, strict=True)
            )
            assert messages <= window.messages
            assert size <= window.bytes or messages == 1

    def reader_step(r):
        state = readers[r]
        for w in range(3):
            for packet in pipes[w, r][1].receive():
                state.receive(w, packet)
        if isinstance(run := state.take(), Barrier):
            barriers[r].append(run.number)
        elif run:
            w, messages, size = run
            # No message from after a barrier comes before it, and none from before comes after.
            assert {message[0] for message in messages} == {len(barriers[r])}
            assert size == sum(map(len, messages))
            read[w, r] += messages
            state.consumed(w, len(messages), size)
        while state.outbox:
            w, packet = state.outbox.pop(0)
            pipes[w, r][1].send(packet)

    def run_until_ended(active):
        for _ in range(20_000):
            if all(state.lanes[r].has_ended for state in writers for r in active):
                return
            rng.choice(
                [
                    lambda: writer_step(rng.randrange(3)),
                    lambda: reader_step(rng.choice(active)),
                    transport.deliver,
                ]
            )()
        pytest.fail(f"Seed {seed} is stuck.")

    if stalled_reader:
        run_until_ended([0])
    run_until_ended([0, 1])
    assert read == written
    assert barriers == [list(range(1, max(epochs) + 1))] * 2


@pytest.mark.parametrize("stalled_reader", [False, True])
def test_order_windows_barriers_and_endings_hold_under_any_interleaving(stalled_reader):
    for seed in range(150):
        simulate(seed, stalled_reader)
