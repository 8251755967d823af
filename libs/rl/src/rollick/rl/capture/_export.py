"""A function as a self-contained ONNX model with a free batch axis."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from rollick.rl.capture._graph import Graph
from rollick.rl.capture._lowering import lower
from rollick.rl.capture._replay import Function
from rollick.rl.capture._sessions import open_session
from rollick.rl.capture._trace import DRAW, CaptureError, Trace, Value, needed_by
from rollick.rl.capture._tracer import trace

OPSETS = range(9, 18)
"""The ONNX opsets that :func:`to_onnx` can write."""

# Sizes that differ between traces at these two batch sizes are the ones that follow the batch.
_TRACED_ROWS = (3, 5)
_CHECKED_ROWS = (1, 7)

_Graph = TypeVar("_Graph", bound=Graph)


def to_onnx(
    function: Function, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str], *, opset: int
) -> bytes:
    """Write a function of CPU tensors, and the weights it uses, as the bytes of a ``.onnx`` file.

    Random draws become ONNX's random operators. The model is run before it is returned, and
    those of its results that are not random are compared with the function's.

    Args:
        function: Takes tensors with one row per item, and returns a sequence of tensors.
        inputs: A name and some example rows for each argument.
        outputs: A name for each result.
        opset: One of :data:`OPSETS`.

    Raises:
        CaptureError: If the function cannot be written in this opset.
    """
    return write(Graph(opset), lower, function, inputs, outputs)


def write(
    graph: _Graph,
    lower: Callable[[_Graph, list[Value]], None],
    function: Function,
    inputs: Mapping[str, NDArray[Any]],
    outputs: Sequence[str],
) -> bytes:
    """Do the work of :func:`to_onnx`, with an empty graph and a way to lower into it."""
    traced = _free_batch_axis(*(trace(function, _tensors(inputs, n)) for n in _TRACED_ROWS))
    traced.values = needed_by(traced.outputs, traced.values)
    for name, value in zip(inputs, traced.arguments, strict=True):
        graph.add_input(name, value)
    lower(graph, traced.values)
    for name, value in zip(outputs, traced.outputs, strict=True):
        graph.add_output(name, value)
    model = graph.serialize()

    session = open_session(model)
    is_steady = [
        all(value.op != DRAW for value in needed_by([output], traced.values))
        for output in traced.outputs
    ]
    for rows in _CHECKED_ROWS:
        tensors = _tensors(inputs, rows)
        feed = {name: tensor.numpy() for name, tensor in zip(inputs, tensors, strict=True)}
        if not all(compress(map(_agree, session.run(None, feed), function(*tensors)), is_steady)):
            raise CaptureError(f"the ONNX model and PyTorch disagree at batch size {rows}")
    return model


def _tensors(inputs: Mapping[str, NDArray[Any]], rows: int) -> list[torch.Tensor]:
    return [torch.from_numpy(np.resize(one, (rows, *one.shape[1:]))) for one in inputs.values()]


def _agree(found: NDArray[Any], wanted: torch.Tensor) -> bool:
    expected = wanted.numpy(force=True)
    slack = 1e-3 * np.abs(expected).max(initial=1) if wanted.is_floating_point() else 0
    return found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=slack)


def _free_batch_axis(small: Trace, large: Trace) -> Trace:
    """Mark the sizes in ``small`` that grow with the batch, and return it."""
    if [value.op for value in small.values] != [value.op for value in large.values]:
        raise CaptureError("its work depends on the batch size")
    pairs = zip([*small.arguments, *small.values], [*large.arguments, *large.values], strict=True)
    for value, twin in dict(pairs).items():
        value.shape = tuple(_size(a, b) for a, b in zip(value.shape, twin.shape, strict=True))
    return small


def _size(small: int, large: int) -> int:
    if small == large:
        return small
    per_row = small // _TRACED_ROWS[0]
    if (small, large) != tuple(per_row * rows for rows in _TRACED_ROWS):
        raise CaptureError("one of its sizes is not a multiple of the batch size")
    return -per_row
