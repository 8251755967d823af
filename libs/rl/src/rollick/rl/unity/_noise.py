"""Takes the randomness out of a model's graph, so that its caller draws it instead.

ONNX Runtime seeds its random operators once, when it loads a model. Fed from outside, the draws
follow the run's seed. Fed no noise, a model that has only sampled outputs acts deterministically.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rollick.rl.unity._model import UnityModel, messages

_RANDOM = ("Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


class Noise(NamedTuple):
    """An input that stands for a random operator.

    Attributes:
        operator: The operator.
        settings: Its attributes.
        shape: Gives the input's shape for a number of agents.
    """

    operator: str
    settings: dict[str, float]
    shape: Callable[[int], list[int]]

    def draw(self, rows: int, *, explore: bool) -> NDArray[np.float32]:
        """Draw from PyTorch's generator or, unless exploring, return the middle of the range."""
        shape, get = self.shape(rows), self.settings.get
        if self.operator.startswith("RandomNormal"):
            normal = torch.randn(shape).numpy() if explore else np.zeros(shape, np.float32)
            return normal * get("scale", 1) + get("mean", 0)
        uniform = torch.rand(shape).numpy() if explore else np.full(shape, 0.5, np.float32)
        if self.operator == "Multinomial":
            return gumbel(uniform) if explore else np.zeros_like(uniform)
        return uniform * (get("high", 1) - get("low", 0)) + get("low", 0)


def gumbel(uniform: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return finite noise that makes the largest of some logits a draw from their softmax."""
    noise: NDArray[np.float32] = -np.log(-np.log(uniform.clip(1e-10, 1 - 1e-7)))
    return noise


def without_randomness(model: UnityModel) -> tuple[bytes, dict[str, Noise]]:
    """Return a model whose random operators read new inputs, and those inputs."""
    proto = messages.ModelProto.FromString(model.contents)
    graph = proto.graph
    noises: dict[str, Noise] = {}
    shapes = _shapes(model, [_template(node) for node in graph.node if node.op_type in _RANDOM])
    del graph.node[:]
    for node in model.proto.graph.node:
        if node.op_type not in _RANDOM:
            graph.node.append(node)
            continue
        name = f"rollick/noise_{len(noises)}"
        noises[name] = Noise(
            node.op_type, {one.name: one.f for one in node.attribute}, shapes[_template(node)]
        )
        graph.input.add(name=name).type.tensor_type.elem_type = messages.TensorProto.FLOAT
        if node.op_type == "Multinomial":
            given = {one.name: one.i for one in node.attribute}
            dtype = given.get("dtype", messages.TensorProto.INT32)
            _add(graph, "Add", [node.input[0], name], f"{name}/sum")
            _add(graph, "ArgMax", [f"{name}/sum"], f"{name}/choice", axis=1)
            _add(graph, "Cast", [f"{name}/choice"], node.output[0], to=dtype)
        else:
            _add(graph, "Identity", [name], node.output[0])
    return proto.SerializeToString(), noises


def _template(node: Any) -> str:
    """Return the tensor whose shape a random operator's noise has."""
    return str(node.input[0] if node.op_type == "Multinomial" else node.output[0])


def _shapes(model: UnityModel, tensors: list[str]) -> dict[str, Callable[[int], list[int]]]:
    """Find how some inner tensors grow with the batch, by running the model at two sizes."""
    proto = messages.ModelProto.FromString(model.contents)
    for name in set(tensors) - set(model.outputs):
        proto.graph.output.add(name=name)
    probe = UnityModel(proto.SerializeToString(), model.title)
    one, two = probe.run_blank(1), probe.run_blank(2)

    def growing(name: str) -> Callable[[int], list[int]]:
        sizes = list(zip(one[name].shape, two[name].shape, strict=True))
        return lambda rows: [first + (rows - 1) * (second - first) for first, second in sizes]

    return {name: growing(name) for name in tensors}


def _add(graph: Any, operator: str, inputs: list[str], output: str, **integers: int) -> None:
    node = graph.node.add(op_type=operator, input=inputs, output=[output])
    for name, value in integers.items():
        node.attribute.add(name=name, type=messages.AttributeProto.INT, i=value)
