"""Exactly once, whoever is killed and whenever."""

import contextlib
import os
import random
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

from rollick.streaming import JobError, StreamingContext

# Three sources of different lengths, a shuffle with state, a diamond and two file sinks.
PROGRAM = """
import pathlib, sys, time
from rollick.streaming import StreamingContext

def dawdle(batch):
    time.sleep(0 if pathlib.Path("hurry").exists() else len(batch) * 1e-4)
    return batch

options = dict(checkpoint_dir="state", checkpoint_seconds=0.05, max_restarts=99)
context = StreamingContext(parallelism=int(sys.argv[1]), **options)
lines = context.read_text("lines.txt").map_batches(dawdle)
if sys.argv[1] != "1":
    lines = lines.union(context.from_collection(["early bird"]).set_parallelism(1))
lines.write_text("copy")
words = lines.flat_map(str.split).key_by(lambda word: word)
words.count().write_text("counts", lambda pair: "%s %d" % pair)
context.run()
"""


def written(folder):
    return [
        line for file in sorted(folder.glob("part-*.txt")) for line in file.read_text().splitlines()
    ]


@pytest.mark.skipif(os.name == "nt", reason="finds workers by their POSIX command line")
@pytest.mark.parametrize(
    ("parallelism", "kills"), [(1, 3), (2, 6), pytest.param(2, 50, marks=pytest.mark.chaos)]
)
def test_word_count_is_exact_through_kills_at_random_moments(parallelism, kills, tmp_path):
    rng = random.Random(kills)
    lines = [
        f"line{n} " + " ".join(f"w{rng.randrange(500)}" for _ in range(9))
        for n in range(kills * 25_000)
    ]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    lines += ["early bird"] if parallelism > 1 else []

    def start():
        return psutil.Popen(
            [sys.executable, "-c", PROGRAM, str(parallelism)], cwd=tmp_path, stderr=subprocess.PIPE
        )

    job, done, seen = start(), 0, 0
    while done < kills:
        # Every other kill waits for progress, so that they fall all through the job.
        while done % 2 and len(list(tmp_path.glob("copy/part-*"))) == seen:
            assert job.poll() is None, job.stderr.read()
            time.sleep(0.01)
        time.sleep(rng.random() * 0.4)
        assert job.poll() is None, job.stderr.read()
        with contextlib.suppress(psutil.NoSuchProcess):
            victim = rng.choice([job, *(one for one in job.children() if "-u" in one.cmdline())])
            victim.kill()
            done += 1
            if victim is job:
                job.communicate()
                job = start()
        seen = len(list(tmp_path.glob("copy/part-*")))
    so_far = written(tmp_path / "copy")
    assert 0 < len(set(so_far)) == len(so_far) < len(lines)
    (tmp_path / "hurry").touch()
    _, errors = job.communicate(timeout=300)

    assert job.returncode == 0, errors
    assert sorted(written(tmp_path / "copy")) == sorted(lines)
    wanted = Counter(" ".join(lines).split())
    assert sorted(written(tmp_path / "counts")) == sorted(
        f"{word} {n}" for word, n in wanted.items()
    )
    assert not [*tmp_path.glob("*/.part*"), *tmp_path.glob("state/checkpoint")]


def windowed(folder, parallelism=1, fail=None, size=1000):
    def check(n):
        time.sleep(0.02 * (n % 1024 == 0))
        with (folder / "seen").open("a") as file:
            file.write("." * (n % 1024 == 0))
        if fail and n == 9000 and not (folder / "failed").exists():
            (folder / "failed").touch()
            fail()
        return True

    context = StreamingContext(checkpoint_dir=folder / "state", checkpoint_seconds=0.01)
    keyed = (
        context.from_collection(range(10_000))
        .filter(check)
        .with_event_time(int)
        .key_by(lambda n: n % 3)
    )
    totals = keyed.window(size).reduce(max).set_parallelism(parallelism)
    return (
        totals.key_by(lambda window: window[0])
        .count_window(4)
        .apply(lambda windows: [w[2] for w in windows])
    )


WANTED = sorted(
    (
        key,
        [
            max(n for n in range(start, start + 1000) if n % 3 == key)
            for start in range(first, min(first + 4000, 10_000), 1000)
        ],
    )
    for key in range(3)
    for first in (0, 4000, 8000)
)


def results(stream):
    return sorted((key, values) for key, _, values in stream.collect())


def test_windows_survive_a_workers_death(backend, tmp_path):
    assert results(windowed(tmp_path, 2, lambda: os._exit(1))) == WANTED
    assert (tmp_path / "failed").exists()


def test_an_exception_keeps_the_checkpoint_which_only_the_same_job_may_use(tmp_path):
    with pytest.raises(JobError, match="record 9000"):
        results(windowed(tmp_path, fail=lambda: 1 / 0))
    file = tmp_path / "state" / "checkpoint"
    whole = file.read_bytes()
    with pytest.raises(JobError, match=r"another job.*\(1000, 1000\).*\(500, 500\)"):
        results(windowed(tmp_path, size=500))
    for contents, message in [
        (whole[:-1], "damaged"),
        (whole.replace(b'"version": 1', b'"version": 2'), "version 2"),
    ]:
        file.write_bytes(contents)
        with pytest.raises(JobError, match=message):
            results(windowed(tmp_path))
    file.write_bytes(whole)
    assert results(windowed(tmp_path)) == WANTED
    assert len((tmp_path / "seen").read_text()) < 9 + 10  # The second run did not start afresh.


def test_another_jobs_output_or_folder_is_left_alone(tmp_path):
    def copy(items, **options):
        context = StreamingContext(**options)
        context.from_collection(items).write_text(tmp_path / "out")
        return context

    copy(["a"]).run()
    with pytest.raises(JobError, match="output of another job"):
        copy(["b"]).run()
    assert written(tmp_path / "out") == ["a"]

    def intrude(_):
        with pytest.raises(JobError, match="Another job is using"):
            copy([], checkpoint_dir=tmp_path).run()
        return "refused"

    assert StreamingContext(checkpoint_dir=tmp_path).from_collection([1]).map(
        intrude
    ).collect() == ["refused"]


OWN_KEYS = """
import dataclasses, enum, sys, time
from rollick.streaming import StreamingContext

Colour = enum.Enum("Colour", "RED")

@dataclasses.dataclass(frozen=True)
class Key:
    colour: Colour

def fragile(record):
    time.sleep(0.001)
    return 1 / (record[1] - 390)

label, parallelism = sys.argv[1], int(sys.argv[3])
step = {"fragile": fragile, "mended": id}[sys.argv[2]]
context = StreamingContext(checkpoint_dir="state", checkpoint_seconds=0.01)
records = context.from_collection([(label, n) for n in range(400)])
keyed = records.map(step).set_parallelism(parallelism).key_by(lambda _: Key(Colour.RED))
print([n for key, n in keyed.count().collect() if key == Key(Colour.RED)])
"""


@pytest.mark.parametrize("parallelism", ["1", "2"])
def test_a_later_run_knows_its_own_classes_and_its_own_input(parallelism, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", OWN_KEYS, *arguments, parallelism]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert "ZeroDivisionError" in run("old", "fragile")
    assert "another job" in run("new", "mended")
    assert run("old", "mended") == "[400]\n"
