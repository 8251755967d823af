"""Time long queues and long waits. Argument: the number of tasks; a hundredth are waited on."""

import json
import sys
import time

import psutil

import rollick.runtime as rt

count = int(sys.argv[1])
rt.init(num_cpus=2)
nothing, hog = rt.remote(lambda: None), rt.remote(num_cpus=2)(time.sleep)
rt.get([nothing.remote() for _ in range(1000)])


def behind_a_hog(tasks):
    """Return the refs of tasks that all queue before any runs, and what lets them start."""
    blocker = hog.remote(3600)
    return [nothing.remote() for _ in range(tasks)], lambda: rt.cancel(blocker)


memory, began = psutil.Process().memory_info().rss, time.perf_counter()
refs, start = behind_a_hog(count)
memory = psutil.Process().memory_info().rss - memory
start()
rt.get(refs)
figures = {"task": (time.perf_counter() - began) / count * 1e6, "bytes": memory / count}
del refs

times = []
for _ in range(9):
    refs, start = behind_a_hog(count // 100)
    began = time.perf_counter()
    start()
    rt.wait(refs, num_returns=len(refs))
    times.append((time.perf_counter() - began) / len(refs) * 1e6)
print(json.dumps(figures | {"wait": sorted(times)[4]}))
