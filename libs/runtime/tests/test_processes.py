"""Whole programs, and what they leave behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rollick.runtime.process import Process

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")

SCRIPT = """
import dataclasses, numpy as np, rollick.runtime as ray
print("top level")

@dataclasses.dataclass
class Point:
    x: int

@ray.remote
def shift(point, array):
    print("from a worker")
    return Point(point.x + int(array.sum())), array * 2

ray.init(num_cpus=2, object_store_memory=3_000_000)
for point, array in ray.get([shift.remote(Point(1), np.ones(200_000)) for _ in range(4)]):
    assert (point, array.sum()) == (Point(200_001), 400_000)
"""

BUSY = """
import ctypes, os, subprocess, sys, time, numpy as np, rollick.runtime as rt

@rt.remote
class Stubborn:
    def start(self):
        self.child = subprocess.Popen(["sleep", "600"])
    def hold_the_interpreter(self):
        ctypes.PyDLL(None).sleep(600)

kept, actor = rt.put(np.ones(2_000_000)), Stubborn.remote()
rt.get(actor.start.remote())
stuck = actor.hold_the_interpreter.remote()
forked = os.fork()
if not forked:
    time.sleep(600)
print(forked, flush=True)
rt.get(stuck)
"""


def python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=120
    )


def survivors(processes):
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        processes = [one for one in processes if one.is_running() and not is_zombie(one)]
        if not processes:
            break
        time.sleep(0.02)
    return processes


def is_zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("portable", ["", "1"])
def test_a_script_needs_no_main_guard_and_exits_quietly(portable):
    done = python(SCRIPT, ROLLICK_PORTABLE=portable)
    assert (done.returncode, done.stderr) == (0, "")
    assert (done.stdout.count("top level"), done.stdout.count("from a worker")) == (1, 4)


def test_the_runtime_imports_nothing_heavy():
    done = python("import sys, rollick.runtime as rt; rt.get(rt.put(1)); print(*sys.modules)")
    assert "rollick.runtime" in done.stdout
    assert not {"numpy", "torch", "ray", "asyncio"} & set(done.stdout.split())


@pytest.mark.parametrize("portable", ["", "1"])
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_nothing_outlives_the_driver(name, portable, tmp_path):
    shared_before = set(Path("/dev/shm").glob("*"))
    environment = os.environ | {"ROLLICK_PORTABLE": portable, "TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", BUSY], env=environment, **pipes) as driver:
        users_own = int(driver.stdout.readline())
        family = [one for one in psutil.Process(driver.pid).children(True) if one.pid != users_own]
        assert len(family) == 3  # The reaper, the actor and its child.
        driver.send_signal(getattr(signal, name))
        left = survivors(family)
        os.kill(users_own, signal.SIGKILL)
    assert not left
    assert not list(tmp_path.iterdir())
    assert not {
        one for one in set(Path("/dev/shm").glob("*")) - shared_before if "rollick" in one.name
    }


def test_a_forked_child_gets_a_runtime_of_its_own():
    done = python(
        "import os, rollick.runtime as rt\n"
        "double = rt.remote(lambda n: 2 * n); ref = double.remote(1); rt.get(ref)\n"
        "if not os.fork():\n"
        "    del ref; print(rt.get(double.remote(2))); raise SystemExit\n"
        "os.wait(); print(rt.get([ref, double.remote(3)]))"
    )
    assert done.stdout.splitlines() == ["4", "[2, 6]"]


def test_it_works_with_a_tiny_dev_shm_and_reports_a_really_full_disk():
    small = 'mount -t tmpfs -o size=4m none /dev/shm && TMPDIR=/dev/shm exec "$@"'
    if subprocess.run(
        ["sh", "-c", f"unshare -rm sh -c '{small}' sh true"], capture_output=True
    ).returncode:
        pytest.skip("needs a mount namespace")
    script = (
        "import numpy as np, rollick.runtime as rt\n"
        "rt.init(object_store_memory=100_000_000)\n"
        "kept = rt.put(np.ones(10_000_000)); print(rt.get(kept).sum())\n"
        "rt.put(np.ones(10_000_000))"
    )
    command = ["unshare", "-rm", "sh", "-c", small, "sh", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("10000000.0\n", 1)
    assert "OutOfDiskError" in done.stderr


def test_a_process_reports_its_status_and_takes_its_children_with_it(tmp_path):
    with Process(["sh", "-c", f"sleep 600 & echo $! > '{tmp_path}/pid'; exit 3"]) as process:
        assert process.wait(30) == process.poll() == process.stop() == 3
    pid = int((tmp_path / "pid").read_text())
    assert not survivors([psutil.Process(pid)] if psutil.pid_exists(pid) else [])


def test_stop_asks_first_if_given_time():
    assert Process(["sleep", "600"]).stop(grace=30) == -signal.SIGTERM
    assert Process(["sleep", "600"]).stop() == -signal.SIGKILL
