"""Time a runtime with Ray's interface. Argument: its module."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

options = {}
if sys.argv[1] == "ray":
    # The home is a new, empty one. These keep Ray from looking for a network or a cloud.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    options = {"include_dashboard": False}

began = time.perf_counter()
rt = importlib.import_module(sys.argv[1])
rt.init("local", num_cpus=2, **options)


@rt.remote
def nothing():
    """Do nothing."""


@rt.remote(num_cpus=0)
class Idler:
    """Does nothing."""

    def nothing(self):
        """Do nothing."""


def rate(work, count=1):
    """Return the items a second of the best of five half seconds, after one to warm up."""
    rates = []
    for _ in range(6):
        done, start = 0, time.perf_counter()
        while time.perf_counter() - start < 0.5:
            work()
            done += count
        rates.append(done / (time.perf_counter() - start))
    return max(rates[1:])


def idle_memory():
    """Return the MiB of all processes, counting shared pages once, when two workers have run."""
    import psutil

    rt.get([rt.remote(lambda: time.sleep(1)).remote() for _ in range(2)])
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.memory_full_info().pss for process in family) / 2**20


rt.get(nothing.remote())
figures = {"import to first result": time.perf_counter() - began, "idle memory": idle_memory()}
for kind, call in {"tasks": nothing, "actor calls": (actor := Idler.remote()).nothing}.items():
    figures[f"{kind}, one at a time"] = rate(lambda call=call: rt.get(call.remote()))
    figures[f"{kind}, 1,000 at a time"] = rate(
        lambda call=call: rt.get([call.remote() for _ in range(1000)]), 1000
    )
figures["put, small"] = rate(lambda: rt.put({"step": 1}))
array = importlib.import_module("numpy").ones(100 * 2**20, "uint8")
figures["put, 100 MiB"] = rate(lambda: rt.put(array), 100)
rt.shutdown()
print(json.dumps(figures))
