import dataclasses
import itertools
import operator
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from datetime import date

import numpy as np
import pytest

from rollick.streaming import JobError, Source, StreamingContext
from rollick.streaming.dataflow import stable_hash

RNG = random.Random(0)
LINES = [" ".join(f"w{RNG.randrange(300)}" for _ in range(8)) for _ in range(5000)]
# A key, a time that is up to 3 out of order, and a value.
EVENTS = [(RNG.choice("abc"), index / 10 - RNG.random() * 3, index) for index in range(3000)]

first, second, third = map(operator.itemgetter, range(3))


@pytest.fixture(params=[1, 2])
def context(request, backend):
    return StreamingContext(parallelism=request.param)


def test_word_count(context):
    counts = (
        context.from_collection(LINES).flat_map(str.split).key_by(lambda w: w).count().collect()
    )
    assert sorted(counts) == sorted(Counter(" ".join(LINES).split()).items())


def test_a_single_chain_needs_no_runtime_and_no_pickling():
    script = (
        "import threading, rollick.runtime as rt; from rollick.streaming import StreamingContext\n"
        "locks = StreamingContext().from_collection([threading.Lock()])\n"
        "print(len(locks.key_by(id).count().collect()), rt.is_initialized())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert done.stdout.split() == [b"1", b"False"]


def test_stateless_steps_keep_order_and_a_union_has_every_record(context):
    numbers = context.from_collection(range(5000))
    evens = numbers.filter(lambda n: n % 2 == 0).map(lambda n: -n)
    squares = numbers.map_batches(lambda batch: (np.array(batch) ** 2).tolist())
    assert evens.collect() == list(range(0, -5000, -2))
    merged = evens.union(squares, context.from_collection([])).collect()
    assert sorted(merged) == sorted([*range(0, -5000, -2), *(n * n for n in range(5000))])


def test_reduce_and_running_results(context):
    keyed = context.from_collection(range(1, 3001)).key_by(lambda n: n % 3)
    assert dict(keyed.reduce(operator.add).collect()) == {
        k: sum(range(k, 3001, 3)) for k in range(3)
    }
    assert sorted(keyed.count(running=True).collect()) == [
        (k, n) for k in range(3) for n in range(1, 1001)
    ]


def test_neighbours_are_chained_and_records_are_routed(backend):
    def where(n):
        return n, os.getpid()

    def processes(stream):
        found = defaultdict(set)
        for n, pid in stream.map(where).set_parallelism(3).collect():
            found[pid].add(n)
        return sorted(map(sorted, found.values()))

    numbers = StreamingContext().from_collection(range(6))
    assert processes(numbers.partition_by(lambda n: n)) == [[0, 3], [1, 4], [2, 5]]
    assert processes(numbers.broadcast()) == [list(range(6))] * 3
    spread = StreamingContext().from_collection(range(5000)).map(where).set_parallelism(2)
    pairs = spread.map(lambda pair: (pair[1], os.getpid())).collect()
    assert (len(set(pairs)), all(a == b for a, b in pairs)) == (2, True)


@pytest.mark.parametrize(("size", "slide"), [(10, None), (10, 4), (2, 5), (0.7, None)])
def test_time_windows_hold_exactly_their_records(context, size, slide):
    timed = context.from_collection(EVENTS).with_event_time(second, max_delay=3)
    found = (
        timed.key_by(first)
        .window(size, slide)
        .apply(lambda records: sorted(map(third, records)))
        .collect()
    )
    wanted, step = defaultdict(list), slide or size
    for key, when, value in EVENTS:
        for number in range(-10, int(310 / step)):
            if number * step <= when < number * step + size:
                wanted[key, round(number * step, 6)].append(value)
    assert len(found) == len(wanted)
    assert {(key, round(span.start, 6)): values for key, span, values in found} == wanted


@pytest.mark.parametrize(
    ("size", "slide", "wanted"),
    [
        (3, None, ["abc", "def", "g"]),
        (3, 2, ["abc", "cde", "efg"]),
        (4, 2, ["abcd", "cdef", "efg"]),
        (2, 3, ["ab", "de", "g"]),
        (9, None, ["abcdefg"]),
    ],
)
def test_count_windows(size, slide, wanted):
    windows = (
        StreamingContext()
        .from_collection("aAbBcCdDeEfFgG")
        .key_by(str.islower)
        .count_window(size, slide)
    )
    assert [text for key, _, text in windows.reduce(operator.add).collect() if key] == wanted
    assert all(span.end - span.start == count for _, span, count in windows.count().collect())


def test_a_late_record_fails_the_job_unless_it_may_be_dropped():
    times = StreamingContext().from_collection([1, 12, 3, 11])
    with pytest.raises(JobError, match=r"record 3.*9 behind.*max_delay"):
        times.with_event_time(float, max_delay=2).collect()
    kept = times.with_event_time(float, max_delay=2, drop_late=True).key_by(bool)
    assert kept.window(10).count().collect() == [(True, (0, 10), 1), (True, (10, 20), 2)]


class Endless(Source):
    def read(self, part, parts, position):
        for start in range(position or 0, 10**12, 100):
            yield range(start, start + 100), start + 100


def test_windows_close_and_statistics_show_backpressure_while_a_job_runs(backend, tmp_path):
    def note(window):
        (tmp_path / f"window {window[1].start}").touch()
        time.sleep(0.2)

    context = StreamingContext()
    keyed = context.source(Endless()).with_event_time(int).key_by(lambda n: n % 8)
    keyed.window(100).count().set_parallelism(2).sink(note)
    job, deadline = context.submit(), time.monotonic() + 60
    while not (job.statistics() and (tmp_path / "window 100").exists()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    time.sleep(1)
    found = job.statistics()
    job.cancel()
    assert list(found) == [
        "source(Endless)",
        "with_event_time(int)",
        "key_by",
        "window.count",
        "sink(note)",
    ]
    assert found["source(Endless)"].records_out < 5000
    assert found["key_by"].backpressure > 0.5 > found["window.count"].backpressure
    assert found["sink(note)"].records_in >= 8
    with pytest.raises(JobError, match="cancelled"):
        job.wait()


def test_rates_count_records_since_the_last_reading():
    context = StreamingContext()
    context.source(Endless()).filter(lambda n: n % 2).sink(id)
    job = context.submit()
    with pytest.raises(TimeoutError):
        job.wait(0.1)
    job.cancel()
    found, again = job.statistics(), job.statistics()
    assert found["filter"].rate == pytest.approx(2 * found["sink(id)"].rate)
    assert (found["filter"].rate > 0, again["filter"].rate) == (True, 0)


@pytest.mark.parametrize("parts", [1, 3, 40])
def test_text_is_read_whole_however_it_was_saved_or_is_shared_out(parts, tmp_path):
    lines = ["héllo", "", "x" * 70_000, "a\x0cb\u2028c", "last"]
    forms = ["\n".join(lines).encode(), "\r\n".join([*lines, ""]).encode("utf-8-sig"), b""]
    for index, form in enumerate(forms):
        (tmp_path / f"{index} [é].txt").write_bytes(form)
    source = StreamingContext().read_text(tmp_path)._flow.node.work

    def one_batch_at_a_time(part, position=None):
        while batch := next(source.read(part, parts, position), None):
            yield from batch[0]
            position = batch[1]

    assert sorted(line for part in range(parts) for line in one_batch_at_a_time(part)) == sorted(
        lines * 2
    )
    assert StreamingContext().read_text(tmp_path / "*.txt").collect() == lines * 2


def test_files_that_cannot_be_read_are_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("ab\né".encode("latin-1"))
    with pytest.raises(JobError, match=r"a\.txt is not UTF-8, at byte 3"):
        StreamingContext().read_text(tmp_path).collect()
    with pytest.raises(FileNotFoundError, match=r"b\.txt"):
        StreamingContext().read_text(tmp_path / "b.txt")


def invert(n):
    return 1 / (n - 1234)


STEPS = {
    r"map\(invert\)": lambda s: s.map(invert),
    r"filter\(invert\)": lambda s: s.filter(invert),
    "flat_map": lambda s: s.flat_map(lambda n: (invert(one) for one in [n])),
    r"key_by\(invert\)": lambda s: s.key_by(invert).count(),
    "reduce": lambda s: s.key_by(bool).reduce(lambda _, n: invert(n)),
}


@pytest.mark.parametrize("name", STEPS)
def test_an_exception_names_the_operator_and_the_record(context, name):
    with pytest.raises(JobError, match=f"{name} failed on the record 1234: ZeroDivisionError"):
        STEPS[name](context.from_collection(range(3000))).collect()


def test_what_cannot_cross_between_processes_is_named(backend):
    numbers, lock = StreamingContext(parallelism=2).from_collection(range(9)), threading.Lock()
    for stream, message in [
        (numbers.map(lambda _: threading.Lock()).map(id).set_parallelism(3), "record <.*lock"),
        (numbers.key_by(lambda _: object()).count(), "object cannot be a key"),
        (numbers.map(lambda _: lock), "must pickle"),
        (numbers.map(lambda _: next(iter([]))), "record .: StopIteration"),
    ]:
        with pytest.raises(JobError, match=message):
            stream.collect()


def test_a_job_that_always_crashes_gives_up(backend):
    with pytest.raises(JobError, match="died 2 times"):
        StreamingContext(parallelism=2, max_restarts=1).from_collection([1]).map(os._exit).collect()


@dataclasses.dataclass(frozen=True)
class Point:
    x: int


def test_the_hash_is_the_same_in_every_process_and_for_equal_keys_and_spreads():
    keys = "['é', b'x', None, -7, 2.5, ('a', (1, None)), frozenset('abc')]"
    script = (
        f"from rollick.streaming.dataflow import stable_hash; print([*map(stable_hash, {keys})])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        env=os.environ | {"PYTHONHASHSEED": "7"},
    )
    assert eval(done.stdout) == [*map(stable_hash, eval(keys))]
    assert len({stable_hash(one) for one in (1, 1.0, True, np.int8(1), np.True_)}) == 1
    assert stable_hash((Point(1), date(2020, 1, 1))) == stable_hash((Point(1.0), date(2020, 1, 1)))
    for many in (range(0, 16_000, 4), [f"user{n}" for n in range(4000)]):
        assert min(Counter(stable_hash(key) % 4 for key in many).values()) > 850


def test_a_dataflow_that_makes_no_sense_is_refused_as_it_is_written():
    context = StreamingContext()
    numbers = context.from_collection([1])
    for mistake, message in [
        (lambda: numbers.with_event_time(int).map(str).key_by(id).window(5), "with_event_time"),
        (lambda: numbers.key_by(id).count_window(0), "size is 0"),
        (lambda: numbers.set_parallelism(0), "parallelism is 0"),
        (lambda: numbers.union(StreamingContext().from_collection([])), "one context"),
        (context.run, "nothing to run"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()


def test_a_few_records_are_shared_among_instances(backend):
    numbers = StreamingContext().from_collection(range(10))
    assert sorted(
        Counter(numbers.map(lambda _: os.getpid()).set_parallelism(2).collect()).values()
    ) == [5, 5]


def test_flat_map_passes_items_on_as_it_goes():
    def refuse(_):
        raise KeyError

    endless = StreamingContext().from_collection([0]).flat_map(itertools.count)
    with pytest.raises(JobError, match="record 0: KeyError"):
        endless.map(refuse).collect()


def test_times_in_nanoseconds_are_not_rounded():
    times = [1_700_000_000_000_000_200 + n for n in range(4)]
    keyed = (
        StreamingContext().from_collection(times).with_event_time(int, max_delay=0.0).key_by(bool)
    )
    assert [count for _, _, count in keyed.window(2.0).count().collect()] == [2, 2]


def test_folders_are_read_to_the_bottom_and_written_by_one_sink(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    for name in ("0.txt", "a/b/1.txt", ".hidden"):
        (tmp_path / name).write_text(name)
    for path in (tmp_path, tmp_path / "**" / "*.txt"):
        lines = StreamingContext().read_text(path)
        assert lines.collect() == ["0.txt", "a/b/1.txt"]
    lines.write_text(tmp_path / "out")
    with pytest.raises(ValueError, match="Two sinks"):
        lines.write_text(tmp_path / "out")
