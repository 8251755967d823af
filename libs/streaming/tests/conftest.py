import sys
from contextlib import ExitStack

import cloudpickle
import pytest

import rollick.runtime as rt
from rollick.runtime import testing


@pytest.fixture(scope="module", params=["local", pytest.param("ray", marks=pytest.mark.ray)])
def backend(request):
    """A runtime of each kind. On Ray, the resource `far` is on the node that the test is not."""
    with ExitStack() as stack:
        pickler = cloudpickle
        if request.param == "ray":
            stack.enter_context(testing.private_ray())
            nodes = {"num_cpus": 2}, {"num_cpus": 2, "resources": {"far": 99}}
            rt.init(stack.enter_context(testing.ray_cluster(*nodes)).address)
            from ray import cloudpickle as pickler
        else:
            rt.shutdown()
            rt.init(num_cpus=4, resources={"far": 99})
        # Workers cannot import a test file.
        pickler.register_pickle_by_value(sys.modules[request.module.__name__])
        stack.callback(rt.shutdown)
        yield request.param
