"""What only the local back end promises, and what can be seen only from inside it."""

import gc
import os
import pickle
import random
import signal
import threading
import time

import numpy as np
import psutil
import pytest

import rollick.runtime as rt
from rollick.runtime import _backend, exceptions


@pytest.fixture(autouse=True)
def runtime():
    rt.shutdown()  # A trainer in an earlier test may have started one.
    rt.init(num_cpus=2, num_gpus=0)
    yield
    rt.shutdown()


def make_holder():
    @rt.remote
    class Holder:
        def __init__(self):
            self.kept = []

        def keep(self, things):
            self.kept += things

        def give(self):
            return self.kept

        def run(self, function):
            return function()

    return Holder.remote()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, rt.memory_summary()
        gc.collect()
        time.sleep(0.01)


def nothing_is_held():
    return "\n0 objects. Shared memory: 0 of" in rt.memory_summary()


def test_memory_summary_says_what_is_held_and_by_whom():
    holder, ref = make_holder(), rt.put(np.ones(100_000))
    rt.get(holder.keep.remote([ref]))
    name = ref.hex()
    del ref
    pid = rt.get(holder.run.remote(os.getpid))
    wanted = [name, "802,816", "shared", "memory", "driver", "Holder", str(pid)]
    eventually(lambda: wanted in [line.split() for line in rt.memory_summary().splitlines()])
    rt.kill(holder)
    eventually(nothing_is_held)


@pytest.mark.parametrize("ending", ["return", "raise", "crash"])
def test_arguments_and_results_are_released_however_a_task_ends(ending):
    @rt.remote(max_retries=1)
    def task(direct, nested, large):
        results = [nested, rt.put(direct), large]
        return {"return": lambda: results, "raise": lambda: 1 / 0, "crash": os.abort}[ending]()

    array = np.ones(50_000)
    rt.wait([task.remote(rt.put(array), [rt.put(array)], array)], timeout=60)
    eventually(nothing_is_held)


def test_a_dropped_generator_frees_its_unread_items_but_not_the_read_ones():
    stream = rt.remote(lambda: (yield from (np.full(50_000, n) for n in range(3)))).remote()
    first = next(stream)
    rt.get(stream.completed())
    del stream
    eventually(lambda: "\n1 objects" in rt.memory_summary())
    assert rt.get(first)[0] == 0


def test_a_ref_passed_on_by_a_process_that_then_dies_is_not_lost():
    receiver = make_holder()
    for _ in range(3):
        middle = make_holder()
        rt.get(middle.keep.remote([rt.put(np.ones(50_000))]))

        def take_and_kill(middle=middle):
            (ref,) = rt.get(middle.give.remote())
            rt.kill(middle)
            rt.wait([middle.give.remote()])
            return rt.get(ref).sum()

        assert rt.get(receiver.run.remote(take_and_kill)) == 50_000


def test_random_programs_with_deaths_leave_exactly_what_is_held():
    rng, holders, refs = random.Random(0), [make_holder() for _ in range(3)], []
    echo = rt.remote(lambda value: value)
    for step in range(300):
        holder, choice = rng.choice(holders), rng.random()
        if choice < 0.3 or not refs:
            refs.append((rt.put(np.full(20_000, step)), step))
        elif choice < 0.5:
            holder.keep.remote([rng.choice(refs)[0]])
        elif choice < 0.7:
            ref, value = rng.choice(refs)
            refs.append((rt.get(echo.remote([ref]))[0] if step % 2 else echo.remote(ref), value))
        elif choice < 0.98:
            refs.pop(rng.randrange(len(refs)))
        else:
            rt.kill(holder)
            holders[holders.index(holder)] = make_holder()
    assert all((rt.get(ref) == value).all() for ref, value in refs)
    refs = holders = holder = ref = None
    eventually(lambda: nothing_is_held() and _backend.active.node.ledger.is_empty())


def test_a_long_chain_of_dependencies_passes_on_a_value_or_an_error():
    step = rt.remote(lambda n: n + 1)
    good, bad = step.remote(0), step.remote(None)
    for _ in range(2000):
        good, bad = step.remote(good), step.remote(bad)
    assert rt.get(good) == 2001
    with pytest.raises(TypeError) as raised:
        rt.get(bad)
    assert len(str(raised.value)) < 500


def test_a_crash_costs_only_the_running_task_a_retry():
    task = rt.remote(max_retries=0)(lambda n: os._exit(1) if n == 100 else n)
    rt.get([task.remote(0) for _ in range(100)])
    refs = [task.remote(n) for n in range(300)]
    with pytest.raises(exceptions.WorkerCrashedError):
        rt.get(refs.pop(100))
    assert rt.get(refs) == [n for n in range(300) if n != 100]


def test_cancelling_interrupts_a_sleep(tmp_path):
    ref = rt.remote(lambda: (tmp_path / "a").touch() or time.sleep(600)).remote()
    eventually((tmp_path / "a").exists)
    rt.cancel(ref)
    with pytest.raises(exceptions.TaskCancelledError):
        rt.get(ref, timeout=30)


def test_what_can_never_be_scheduled_fails_instead_of_hanging():
    with pytest.raises(
        exceptions.TaskUnschedulableError, match="needs 1 GPU, but the runtime has 0"
    ):
        rt.get(rt.remote(num_gpus=1)(lambda: 1).remote())
    with pytest.raises(exceptions.TaskUnschedulableError, match="needs 3 CPU"):
        rt.remote(num_cpus=3)(type("Large", (), {})).remote()


def test_a_function_that_cannot_be_pickled_or_loaded_is_named():
    numbers = (n for n in range(3))
    with pytest.raises(TypeError, match="variable that it uses"):
        rt.remote(lambda: next(numbers)).remote()

    class Explosive:
        def __reduce__(self):
            return int, ("x",)

    explosive = Explosive()
    with pytest.raises(ValueError, match="Loading the function"):
        rt.get(rt.remote(lambda: explosive).remote())


def test_a_ref_pickled_by_hand_stays_valid():
    pickled = pickle.dumps(rt.put(5))
    gc.collect()
    assert rt.get(rt.remote(lambda: rt.get(pickle.loads(pickled))).remote()) == 5


def test_refs_and_actors_of_an_earlier_runtime_are_refused_but_functions_go_on():
    echo = rt.remote(lambda value: value)
    ref, holder = echo.remote(1), make_holder()
    rt.shutdown()
    assert (rt.is_initialized(), rt.get(echo.remote(2))) == (False, 2)
    for use in (
        lambda: rt.get(ref),
        lambda: echo.remote(ref),
        lambda: echo.remote([ref]),
        holder.give.remote,
    ):
        with pytest.raises(exceptions.RayError, match="shut down"):
            use()


def test_spare_workers_retire_and_an_idle_runtime_sleeps_with_no_port_open():
    @rt.remote
    def nest(depth):
        return depth and rt.get(nest.remote(depth - 1))

    def workers():
        return [one for one in me.children() if one.status() != "zombie" and "-u" in one.cmdline()]

    def switches():
        ours = [thread for thread in me.threads() if thread.id != me.pid]
        spent = sum(thread.user_time + thread.system_time for thread in ours)
        return spent, [worker.num_ctx_switches() for worker in workers()]

    def is_asleep():
        before = switches()
        time.sleep(0.3)
        return before == switches()

    me = psutil.Process()
    rt.get(nest.remote(4))
    assert len(workers()) == 5
    eventually(lambda: len(workers()) == 2)
    eventually(is_asleep)
    assert not [socket for one in (me, *workers()) for socket in one.net_connections("inet")]
    assert not [
        socket for one in workers() for socket in one.net_connections("unix") if socket.laddr
    ]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_at_any_moment_loses_nothing():
    echo, rng = rt.remote(lambda n: n), random.Random(0)
    for _ in range(40):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # As a notebook does.
        refs = []
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(
                0.003 + rng.random() / 100, os.kill, (os.getpid(), signal.SIGINT)
            ).start()
            while True:
                refs.extend(echo.remote(n) for n in range(len(refs), len(refs) + 500))
                rt.get(refs[-500:])
        assert rt.get(refs, timeout=30) == list(range(len(refs)))
    eventually(lambda: rt.available_resources() == {"CPU": 2})


def test_a_function_that_is_passed_around_is_stored_once():
    table = np.ones(100_000)
    look = rt.remote(lambda index: table[index])
    apply = rt.remote(lambda function, index: rt.get(function.remote(index)))
    assert rt.get([apply.remote(look, index) for index in range(20)]) == [1] * 20
    assert len(_backend.active._hub._workers._definitions) <= 4
    eventually(nothing_is_held)


def test_another_threads_cancel_or_shutdown_ends_a_wait():
    sleep = rt.remote(time.sleep)
    never = sleep.remote(600)
    waiting = sleep.remote(never)
    threading.Timer(0.1, rt.cancel, [waiting]).start()
    with pytest.raises(exceptions.TaskCancelledError):
        rt.get(waiting, timeout=30)
    future = never.future()
    rt.shutdown()
    assert isinstance(future.exception(30), exceptions.RayError)


def test_an_error_that_cannot_be_printed_still_arrives():
    class Unprintable(Exception):
        def __str__(self):
            return 1

    def fail():
        raise Unprintable

    with pytest.raises(Unprintable):
        rt.get(make_holder().run.remote(fail))


@pytest.mark.parametrize("ending", [rt.kill, id])
def test_an_actor_that_is_killed_or_dropped_at_once_ends_up_dead(ending):
    for _ in range(3):
        ending(make_holder())
    eventually(lambda: "Holder" not in "".join(_backend.active.node.ask(0, "census")[0].values()))


def test_shutdown_lets_an_idle_actor_tidy_up(tmp_path):
    methods = {"__ray_shutdown__": lambda _: (tmp_path / "a").touch(), "ping": lambda _: None}
    actor = rt.remote(type("Tidy", (), methods)).remote()
    rt.get(actor.ping.remote())
    rt.shutdown()
    assert (tmp_path / "a").exists()
