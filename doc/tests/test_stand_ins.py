"""Stand-ins behave as classes do, under their real names."""

import subprocess
import sys

from sitegen.public import ROOT

SCRIPT = """
from typing import get_args, get_origin
from sitegen import stand_ins

stand_ins.install(["grpc", "ray", "torch"])
import grpc
import ray.util.queue
from torch import nn

assert repr(grpc.aio.Channel | None) == "grpc.aio.Channel | None"
assert repr(ray.util.queue.Queue[int]) == "ray.util.queue.Queue[int]"
assert get_origin(get_args(ray.ObjectRef[int] | None)[0]) is ray.ObjectRef

class Net(nn.Module): ...
assert issubclass(Net, nn.Module) and not hasattr(Net, "anything")

def function(): ...
assert ray.remote(function) is ray.remote(num_cpus=1)(function) is function
"""


def test_stand_ins_can_be_subscripted_joined_subclassed_and_used_as_decorators():
    # In a process of its own, where the real packages have not been imported.
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT / "doc", check=True)
