"""What holds on both back ends. `nox -s ray` runs it on a real cluster of two nodes."""

import asyncio
import copy
import functools
import gc
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

import rollick.runtime as rt
from rollick.runtime import exceptions, pipes, testing

PATIENCE = 60


@pytest.fixture(
    scope="module", autouse=True, params=["local", pytest.param("ray", marks=pytest.mark.ray)]
)
def backend(request):
    import cloudpickle

    with ExitStack() as stack:
        if request.param == "ray":
            stack.enter_context(testing.private_ray())
            nodes = {"num_cpus": 1, "num_gpus": 2}, {"num_cpus": 1, "resources": {"arm": 1}}
            rt.init(stack.enter_context(testing.ray_cluster(*nodes)).address)
            from ray import cloudpickle
        else:
            rt.shutdown()  # A trainer in an earlier test may have started one.
            rt.init(num_cpus=2, num_gpus=2, resources={"arm": 1})
        # Workers cannot import a test file.
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        stack.callback(rt.shutdown)
        yield request.param


def get(refs):
    return rt.get(refs, timeout=PATIENCE)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def attempt(file):
    """Count attempts across processes."""
    with file.open("a") as opened:
        opened.write(".")
    return len(file.read_text())


@rt.remote
def echo(*args, **kwargs):
    return (*args, kwargs) if kwargs else args[0] if len(args) == 1 else args


@rt.remote
def run(function, *args):
    return function(*args)


@rt.remote
def linger(started, gate=None):
    started.touch()
    while gate is None or not gate.exists():
        time.sleep(0.01)
    return "finished"


@rt.remote
class Box:
    def __init__(self, *items):
        self.items = list(items)

    def add(self, item):
        self.items.append(item)
        return len(self.items)

    def read(self):
        return self.items

    def run(self, function, *args):
        return function(*args)

    def each(self):
        yield from (item for item in self.items)

    @rt.method(num_returns=2)
    def ends(self):
        return self.items[0], self.items[-1]

    @staticmethod
    def double(x):
        return 2 * x


# Tasks and values


@pytest.mark.parametrize(
    "value",
    [None, 2**80, "é" * 9000, b"x" * 200_000, (1, 2), [], {"a": [1.5, {2}]}, ValueError],
    ids=type,
)
def test_values_survive_the_trip(value):
    assert get(echo.remote(value)) == get(rt.put(value)) == get(echo.remote(rt.put(value))) == value


def test_an_exception_can_be_a_value():
    assert get(echo.remote([KeyError("x")]))[0].args == ("x",)


def test_arguments_are_copied_at_the_call():
    items = [1]
    refs = [echo.remote(items), rt.put(items)]
    items.append(2)
    get(refs[1]).append(3)
    assert get(refs) == [[1], [1]]


def test_top_level_refs_are_replaced_and_nested_ones_stay():
    one = echo.remote(1)
    first, (second,), named = get(echo.remote(one, [one], key=one))
    assert (first, named, second, get(second)) == (1, {"key": 1}, one, 1)
    assert isinstance(second, rt.ObjectRef)


def test_many_tasks_keep_their_order_in_get():
    assert get([echo.remote(index) for index in range(1000)]) == list(range(1000))
    assert get([]) == []


def test_closures_partials_and_recursion():
    offset = rt.put(10)

    @rt.remote
    def fibonacci(n):
        return n if n < 2 else sum(rt.get([fibonacci.remote(n - 1), fibonacci.remote(n - 2)]))

    assert get(fibonacci.remote(4)) == 3
    assert get(rt.remote(lambda: rt.get(offset) + 1).remote()) == 11
    assert get(rt.remote(functools.partial(pow, 2)).remote(5)) == 32


def test_num_returns():
    first, second = echo.options(num_returns=2).remote("a", np.ones(50_000))
    assert (get(second).sum(), get(first)) == (50_000, "a")
    with pytest.raises(ValueError, match="num_returns"):
        get(echo.options(num_returns=3).remote(1, 2)[2])


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_arrays_are_read_only_and_outlive_their_refs(size):
    ref = rt.put({"array": np.arange(size)})
    array = get(ref)["array"]
    assert not array.flags.writeable
    assert not get(run.remote(lambda value: value["array"].flags.writeable, ref))
    del ref
    gc.collect()
    others = [rt.put(np.full(size, -1)) for _ in range(3)]
    assert (array == np.arange(size)).all()
    assert (get(others[0]) == -1).all()


def test_large_arrays_are_not_copied():
    ref = rt.put(np.ones(1_000_000))
    assert np.shares_memory(get(ref), get(ref))


def test_refs_returned_from_tasks_and_nested_deep():
    inner = get(run.remote(lambda: [rt.put(np.ones(50_000)), echo.remote(2)]))
    assert (get(inner[0]).sum(), get(inner[1])) == (50_000, 2)
    ref = rt.put("core")
    for _ in range(200):
        ref = rt.put([ref])
    for _ in range(200):
        (ref,) = get(ref)
    assert get(ref) == "core"


def test_a_borrower_keeps_an_object_alive_and_passes_it_on():
    first, second = Box.remote(), Box.remote()
    get(first.add.remote([rt.put(np.arange(50_000))]))
    get(second.add.remote(first.read.remote()))
    rt.kill(first)
    gc.collect()
    [[[ref]]] = get(second.read.remote())
    assert get(ref)[-1] == 49_999


def test_an_object_dies_with_its_owner():
    owner = Box.remote()
    pid, [ref] = get(owner.run.remote(lambda: (os.getpid(), [rt.put(np.ones(50_000))])))
    rt.kill(owner)
    eventually(lambda: not is_running(pid))
    with pytest.raises(exceptions.ObjectLostError):
        get(ref)


def test_free():
    ref = rt.put(np.ones(50_000))
    array = get(ref)
    rt.free([ref])
    with pytest.raises(exceptions.ObjectFreedError):
        get(ref)
    assert array.sum() == 50_000


def test_memory_summary_lists_what_is_held():
    ref = rt.put(np.ones(50_000))
    assert ref.hex() in rt.memory_summary()


# Waiting


def test_wait_and_timeouts(tmp_path):
    slow = linger.remote(tmp_path / "started", tmp_path / "gate")
    quick = [rt.put(1), echo.remote(2)]
    assert rt.wait([quick[1], slow, quick[0]], num_returns=2) == (quick[::-1], [slow])
    assert rt.wait([slow, *quick]) in [([a], [slow, b]) for a, b in (quick, quick[::-1])]
    assert rt.wait([slow], timeout=0) == rt.wait([slow], timeout=0.02) == ([], [slow])
    with pytest.raises(TimeoutError) as raised:
        rt.get([*quick, slow], timeout=0.02)
    assert isinstance(raised.value, exceptions.GetTimeoutError)
    (tmp_path / "gate").touch()
    assert (rt.wait([slow]), rt.wait([])) == (([slow], []), ([], []))


def test_refs_can_be_awaited_and_waited_for_by_many_threads():
    async def main():
        with pytest.raises(ZeroDivisionError):
            await run.remote(lambda: 1 / 0)
        return await asyncio.gather(*(echo.remote(index) for index in range(5)))

    assert asyncio.run(main()) == list(range(5))
    found = {}

    def work(name):
        found[name] = [get(echo.remote(index)) for index in range(50)]

    threads = [threading.Thread(target=work, args=(name,)) for name in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert found == {name: list(range(50)) for name in range(4)}


def test_tasks_run_while_nobody_waits(tmp_path):
    get([run.remote(int) for _ in range(50)])
    for index in range(30):
        run.remote(attempt, tmp_path / str(index))
    eventually(lambda: len(list(tmp_path.iterdir())) == 30)


def test_a_quick_function_that_turns_slow_holds_nobody_up(tmp_path):
    get([run.remote(int) for _ in range(200)])
    gate = tmp_path / "gate"
    waiter = run.remote(eventually, gate.exists)
    get([*(run.remote(int) for _ in range(20)), run.remote(gate.touch), waiter])


# Errors


class Picky(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def test_an_error_is_of_its_own_class_and_carries_the_remote_traceback():
    def deep_inside():
        raise FileNotFoundError(2, "No such thing")

    failed = run.remote(deep_inside)
    for ref in (failed, echo.remote(echo.remote(failed)), run.remote(rt.get, [failed])):
        with pytest.raises(FileNotFoundError, match="deep_inside") as raised:
            get(ref)
        assert isinstance(raised.value, exceptions.RayTaskError)
        assert raised.value.errno == raised.value.cause.errno == 2


def test_awkward_errors_still_arrive(backend):
    def fail(error):
        raise error()

    with pytest.raises(exceptions.RayError, match="7: bad") as raised:
        get(run.remote(fail, lambda: Picky(7, "bad")))
    assert backend == "ray" or (isinstance(raised.value, Picky) and raised.value.code == 7)
    with pytest.raises(exceptions.RayError, match="lock"):
        get(run.remote(fail, lambda: ValueError(threading.Lock())))
    with pytest.raises(TypeError, match="pickle"):
        get(run.remote(lambda: threading.Lock()))


def test_get_raises_without_waiting_for_the_others(tmp_path):
    slow = linger.remote(tmp_path / "started", tmp_path / "gate")
    with pytest.raises(ZeroDivisionError):
        get([slow, run.remote(lambda: 1 / 0)])
    (tmp_path / "gate").touch()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: echo.remote(1, threading.Lock()), TypeError, r"echo: argument 2 \(lock\)"),
        (lambda: echo.remote(key=[threading.Lock()]), TypeError, "argument 'key'"),
        (lambda: Box.remote(threading.Lock()), TypeError, "Box: argument 1"),
        (lambda: linger.remote(), TypeError, "linger: missing .* 'started'"),
        (lambda: Box.remote().add.remote(1, 2), TypeError, "Box.add: too many"),
        (lambda: Box.remote().missing, AttributeError, "no method 'missing'"),
        (lambda: echo(1), TypeError, r"echo.remote"),
        (lambda: echo.options(runtime_env={}), ValueError, "'runtime_env' is not supported"),
        (lambda: echo.options(max_restarts=1), ValueError, "not supported as a task option"),
        (lambda: Box.options(num_cpus=1.5), ValueError, "num_cpus is 1.5"),
        (lambda: rt.init(), RuntimeError, "running already"),
        (lambda: rt.init(dashboard_port=1), TypeError, "dashboard_port"),
        (lambda: rt.get(1), ValueError, "ref"),
        (lambda: rt.put(rt.put(1)), TypeError, "not a ref"),
        (lambda: rt.wait(rt.put(1)), TypeError, "list"),
        (lambda: rt.wait([rt.put(1)] * 2), ValueError, "distinct|unique"),
        (lambda: rt.wait([rt.put(1)], num_returns=2), ValueError, "num_returns"),
        (lambda: rt.wait([rt.put(1)], timeout=-1), ValueError, "negative"),
    ],
)
def test_mistakes_are_refused_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_crash_is_retried_and_then_reported(tmp_path):
    def crash(file, times):
        return os._exit(1) if attempt(file) <= times else "survived"

    assert get(run.remote(crash, tmp_path / "a", 2)) == "survived"
    with pytest.raises(exceptions.WorkerCrashedError):
        get(run.options(max_retries=1).remote(crash, tmp_path / "b", 9))
    assert (tmp_path / "b").read_text() == ".."


@pytest.mark.parametrize(
    ("retried", "attempts"), [(False, 1), (True, 3), ([KeyError], 3), ([OSError], 1)]
)
def test_exceptions_are_retried_only_on_request(retried, attempts, tmp_path):
    task = run.options(max_retries=2, retry_exceptions=retried)
    with pytest.raises(KeyError):
        get(task.remote(lambda: {}[attempt(tmp_path / "a")]))
    assert len((tmp_path / "a").read_text()) == attempts


def test_max_calls_gives_a_fresh_process():
    once = rt.remote(max_calls=1)(lambda: os.getpid())
    pids = [get(once.remote()) for _ in range(2)]
    assert pids[0] != pids[1]
    eventually(lambda: not is_running(pids[0]))


# Generators


def test_a_generator_streams_ahead_of_its_end_and_raises_last(tmp_path):
    @rt.remote
    def produce():
        yield np.ones(50_000)
        eventually((tmp_path / "gate").exists)
        yield [rt.put(2)]
        raise KeyError("third")

    stream = produce.remote()
    assert get(next(stream)).sum() == 50_000
    (tmp_path / "gate").touch()
    second, third = stream
    assert get(get(second)[0]) == 2
    with pytest.raises(KeyError, match="third"):
        get(third)
    with pytest.raises(TypeError):
        echo.remote(stream)


def test_a_retried_generator_yields_each_item_once(tmp_path):
    @rt.remote
    def produce():
        yield from (letter for letter in "ab")
        if attempt(tmp_path / "a") == 1:
            os._exit(1)
        yield "c"

    assert get(list(produce.remote())) == ["a", "b", "c"]


# Cancelling


@pytest.mark.parametrize("force", [False, True])
def test_cancelling_a_running_task(force, tmp_path):
    ref = linger.remote(tmp_path / "started")
    eventually((tmp_path / "started").exists)
    rt.cancel(ref, force=force)
    with pytest.raises(
        (exceptions.TaskCancelledError, exceptions.WorkerCrashedError)
        if force
        else exceptions.TaskCancelledError
    ):
        get(ref)


def test_a_cancelled_task_that_was_waiting_never_runs(tmp_path):
    hog = linger.options(num_cpus=0, resources={"arm": 1}).remote(
        tmp_path / "hog", tmp_path / "gate"
    )
    eventually((tmp_path / "hog").exists)
    for_room = linger.options(resources={"arm": 1}).remote(tmp_path / "never")
    for_argument = linger.remote(tmp_path / "never", hog)
    for ref in (for_room, for_argument):
        rt.cancel(ref)
        with pytest.raises(exceptions.TaskCancelledError):
            get(ref)
    (tmp_path / "gate").touch()
    assert get(hog) == "finished"
    rt.cancel(hog)
    assert (get(hog), (tmp_path / "never").exists()) == ("finished", False)


def test_cancelling_reaches_a_tasks_children(tmp_path):
    parent = run.remote(lambda: rt.get(linger.remote(tmp_path / "started")))
    eventually((tmp_path / "started").exists)
    rt.cancel(parent)
    with pytest.raises(exceptions.TaskCancelledError):
        get(parent)
    eventually(lambda: rt.available_resources().get("CPU") == 2)


# Resources


def test_resources_limit_what_runs_at_once(tmp_path):
    def alone():
        (tmp_path / "inside").mkdir()
        time.sleep(0.02)
        (tmp_path / "inside").rmdir()

    get([run.options(num_cpus=0.1, resources={"arm": 0.6}).remote(alone) for _ in range(4)])
    assert rt.cluster_resources().items() >= {"CPU": 2, "GPU": 2, "arm": 1}.items()


def test_gpus_are_handed_out_one_each():
    boxes = [Box.options(num_gpus=1, num_cpus=0).remote() for _ in range(2)]
    seen = get(
        [
            box.run.remote(lambda: (os.environ["CUDA_VISIBLE_DEVICES"], rt.get_gpu_ids()))
            for box in boxes
        ]
    )
    assert sorted((name, int(ids[0])) for name, ids in seen) == [("0", 0), ("1", 1)]
    del boxes
    eventually(lambda: rt.available_resources().get("GPU") == 2)


def test_tasks_that_wait_for_tasks_do_not_deadlock():
    assert get([run.remote(lambda n=n: rt.get(echo.remote(n))) for n in range(4)]) == [0, 1, 2, 3]


# Actors


def test_calls_run_in_order_even_behind_an_argument_that_is_not_ready():
    box = Box.remote(echo.remote("first"))
    box.add.remote(run.remote(lambda: time.sleep(0.05) or "second"))
    for index in range(500):
        box.add.remote(index)
    assert get(box.read.remote()) == ["first", "second", *range(500)]
    assert get([*box.ends.remote(), box.double.remote(4)]) == ["first", 499, 8]


def test_an_actor_survives_its_errors_and_can_stream():
    box = Box.remote(1, 2)
    with pytest.raises(ZeroDivisionError):
        get(box.run.remote(lambda: 1 / 0))
    assert get(list(box.each.remote())) == [1, 2]


def test_handles_travel_and_keep_the_actor_alive_until_the_last_goes():
    box, keeper = Box.remote(), Box.remote()
    pid = get(box.run.remote(os.getpid))
    assert get(run.remote(lambda one: rt.get(copy.deepcopy(one).add.remote(1)), box)) == 1
    get(keeper.add.remote(box))
    assert get(keeper.read.remote()) == [box]
    del box
    gc.collect()
    assert get(get(keeper.read.remote())[0].add.remote(2)) == 2
    del keeper
    eventually(lambda: not is_running(pid))


def test_an_actor_finishes_its_calls_and_tidies_up_when_dropped(tmp_path):
    @rt.remote
    class Tidy:
        def work(self):
            return attempt(tmp_path / "log")

        def __ray_shutdown__(self):
            (tmp_path / "tidied").touch()

    assert get(Tidy.remote().work.remote()) == 1
    eventually((tmp_path / "tidied").exists)


def test_a_failed_constructor_explains_itself():
    @rt.remote
    class Broken:
        def __init__(self):
            raise KeyError("no good")

        def ping(self):
            pass

    broken = Broken.remote()
    for _ in range(2):
        with pytest.raises(exceptions.ActorDiedError, match="no good"):
            get(broken.ping.remote())


@pytest.mark.parametrize("how", ["kill", "crash", "exit"])
def test_a_dead_actor_fails_running_queued_and_later_calls(how):
    box = Box.remote()
    before = box.add.remote(1)
    get(before)
    fatal = {"kill": (time.sleep, 600), "crash": (os._exit, 1), "exit": (rt.actor.exit_actor,)}[how]
    refs = [box.run.remote(*fatal), box.read.remote()]
    if how == "kill":
        rt.kill(box)
    rt.wait(refs, num_returns=2, timeout=PATIENCE)
    for ref in (*refs, box.read.remote()):
        with pytest.raises(exceptions.RayActorError):
            get(ref)
    assert get(before) == 1


def test_a_restart_runs_the_constructor_again_and_retries_calls(tmp_path):
    box = Box.options(max_restarts=1, max_task_retries=1).remote(rt.put("seed"))
    get(box.add.remote("lost"))
    assert get(box.run.remote(lambda: attempt(tmp_path / "a") > 1 or os._exit(1)))
    assert get(box.read.remote()) == ["seed"]
    with pytest.raises(exceptions.ActorDiedError):
        get(box.run.remote(os._exit, 1))


def test_kill_may_allow_a_restart():
    box = Box.options(max_restarts=-1, max_task_retries=-1).remote()
    pid = get(box.run.remote(os.getpid))
    rt.kill(box, no_restart=False)
    eventually(lambda: get(box.run.remote(os.getpid)) != pid)


def test_names():
    box = Box.options(name="shared").remote(1, 2)
    assert get(run.remote(lambda: rt.get(rt.get_actor("shared").ends.remote()))) == [1, 2]
    assert get(Box.options(name="shared", get_if_exists=True).remote().read.remote()) == [1, 2]
    with pytest.raises(ValueError, match="taken"):
        Box.options(name="shared").remote()
    with pytest.raises(ValueError, match="shared"):
        rt.get_actor("shared", namespace="other")
    rt.kill(box)
    assert get(Box.options(name="shared").remote().read.remote()) == []


def test_an_actor_dies_with_its_creator_unless_detached():
    parent = Box.remote()
    make = lambda: [Box.remote(), Box.options(name="kept", lifetime="detached").remote(7)]  # noqa: E731
    child, kept = get(parent.run.remote(make))
    pid, _ = get([child.run.remote(os.getpid), kept.read.remote()])
    rt.kill(parent)
    eventually(lambda: not is_running(pid))
    assert get(rt.get_actor("kept").read.remote()) == [7]
    rt.kill(kept)


def test_a_threaded_actor_runs_calls_together():
    @rt.remote(max_concurrency=8)
    class Meeting:
        def __init__(self):
            self.barrier = threading.Barrier(8)

        def arrive(self):
            return self.barrier.wait()

    meeting = Meeting.remote()
    assert sorted(get([meeting.arrive.remote() for _ in range(8)])) == list(range(8))


def test_an_async_actor_awaits_streams_and_is_cancelled():
    @rt.remote
    class Signal:
        def __init__(self):
            self.event, self.waiting = asyncio.Event(), 0

        async def wait(self):
            self.waiting += 1
            await self.event.wait()
            return await echo.remote("through")

        async def count(self):
            for index in range(3):
                yield index

        def send(self):
            self.event.set()

        def how_many(self):
            return self.waiting

    signal = Signal.remote()
    doomed, *waiters = (signal.wait.remote() for _ in range(20))
    eventually(lambda: get(signal.how_many.remote()) == 20)
    rt.cancel(doomed)
    with pytest.raises(exceptions.TaskCancelledError):
        get(doomed)
    signal.send.remote()
    assert get(waiters) == ["through"] * 19

    async def collect():
        return [await ref async for ref in signal.count.remote()]

    assert asyncio.run(collect()) == [0, 1, 2]


def test_a_queued_call_can_be_cancelled(backend, tmp_path):
    box = Box.remote()
    busy = box.run.remote(
        lambda: (tmp_path / "started").touch() or eventually((tmp_path / "gate").exists)
    )
    queued = box.add.remote(1)
    eventually((tmp_path / "started").exists)
    rt.cancel(queued)
    time.sleep(0.5)  # A cancellation is a message, and has no receipt.
    (tmp_path / "gate").touch()
    with pytest.raises(exceptions.TaskCancelledError):
        get(queued)
    assert get(busy) is None
    assert backend == "ray" or get(box.read.remote()) == []  # Ray may run it all the same.


def test_a_parent_may_die_while_a_child_that_it_dropped_is_busy(tmp_path):
    parent = Box.remote()
    linger_there = functools.partial(eventually, lambda: (tmp_path / "a").touch())
    get(parent.run.remote(lambda: Box.remote().run.remote(linger_there) and None))
    eventually((tmp_path / "a").exists)
    rt.kill(parent)
    assert get(echo.remote(1)) == 1


@pytest.mark.parametrize("how", ["drop", "exit"])
def test_an_actor_that_ends_in_good_order_closes_its_files(how, tmp_path):
    @rt.remote
    class Diary:
        def write(self):
            self.file = (tmp_path / "a").open("w")
            self.file.write("dear")

        def leave(self):
            rt.actor.exit_actor()

    diary = Diary.remote()
    get(diary.write.remote())
    diary = diary.leave.remote() and diary if how == "exit" else None
    eventually(lambda: (tmp_path / "a").read_text() == "dear")


def test_an_await_that_times_out_loses_no_item():
    @rt.remote
    def slowly():
        for index in range(3):
            time.sleep(0.05)
            yield index

    async def poll(stream):
        found = []
        while len(found) < 3:
            with suppress(TimeoutError):
                found.append(await asyncio.wait_for(anext(stream), 0.01))
        return found

    assert get(asyncio.run(poll(slowly.remote()))) == [0, 1, 2]


def test_an_async_actors_calls_overtake_one_whose_argument_is_not_ready():
    @rt.remote
    class Signal:
        LEVEL, table = 3, np.zeros(2)

        def __init__(self):
            self.event = asyncio.Event()

        async def wait(self, *_):
            await self.event.wait()
            Signal.table[0] = Signal.LEVEL
            return Signal.table[0]

        async def send(self):
            self.event.set()

    signal = Signal.remote()
    result = signal.wait.remote(signal.wait.remote())
    signal.send.remote()
    assert get(result) == 3


def test_cancelling_an_async_call_reaches_its_children(tmp_path):
    @rt.remote
    class Parent:
        async def work(self):
            await linger.remote(tmp_path / "started")

    parent = Parent.remote()
    ref = parent.work.remote()
    eventually((tmp_path / "started").exists)
    rt.cancel(ref)
    eventually(lambda: rt.available_resources().get("CPU") == 2)


def test_a_ref_that_only_a_function_or_a_constructor_holds_stays_alive():
    def make():
        ref = rt.put(np.ones(50_000))
        return rt.remote(lambda: rt.get(ref).sum()).remote(), Box.remote([rt.put(np.ones(50_000))])

    total, box = make()
    gc.collect()
    [[inner]] = get(box.read.remote())
    assert (get(total), get(inner).sum()) == (50_000, 50_000)


def test_pipes_keep_order_wait_for_their_opener_and_report_a_death():
    ours, theirs = pipes.pipe()
    connection, box = ours.open(), Box.remote()
    for index in range(20):
        connection.send(pipes.freeze(np.full(20_000 * (index % 2) + 1, index)))

    def answer():
        sys.kept, seen = theirs.open(), []
        while len(seen) < 20:
            pipes.wait_until(sys.kept.is_ready)
            seen += [int(one.thaw()[-1]) for one in sys.kept.receive()]
        sys.kept.send(seen)

    box.run.remote(answer)
    assert pipes.wait_until(connection.is_ready, PATIENCE)
    assert connection.receive() == [list(range(20))]
    with pytest.raises(ValueError, match="opened before"):
        theirs.open()
    rt.kill(box)
    assert pipes.wait_until(connection.is_ready, PATIENCE)
    with pytest.raises(EOFError):
        connection.receive()
