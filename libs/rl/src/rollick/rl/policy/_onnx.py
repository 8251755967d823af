"""A policy as a self-contained ONNX file."""

import copy
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rollick.envs import UsageError
from rollick.rl._files import prepare_output, replace_file
from rollick.rl.capture import OPSETS, CaptureError, to_onnx
from rollick.rl.policy._policy import Policy


def export_onnx(
    policy: Policy, path: str | PathLike[str], *, opset: int = OPSETS[-1], explore: bool = False
) -> None:
    """Write a policy, normalising and action scaling included, as an ONNX model.

    The model has one input, ``obs``, and one output, ``action``, each with a free batch axis.

    Args:
        policy: The policy to write.
        path: The file to create or replace.
        opset: The ONNX opset, from 9 to 17.
        explore: Whether the model draws its actions at random, inside the graph.

    Raises:
        rollick.envs.UsageError: If the policy's model cannot be written in this opset.
    """
    if opset not in OPSETS:
        raise UsageError(f"The opset is {opset}, but should be from {OPSETS[0]} to {OPSETS[-1]}.")
    on_cpu = copy.deepcopy(policy).cpu()

    def act(obs: Tensor) -> tuple[Tensor, ...]:
        return on_cpu._decide(obs, None, explore=explore)[:1]

    try:
        model = to_onnx(act, {"obs": _examples(on_cpu)}, ["action"], opset=opset)
    except CaptureError as error:
        raise UsageError(f"This policy cannot be exported, because {error}.") from error
    replace_file(prepare_output(path), model)


def _examples(policy: Policy) -> NDArray[Any]:
    space: Any = policy.observation_space
    if policy.encoder.dtype.kind == "f":
        return np.random.default_rng(0).normal(size=(7, *space.shape)).astype(np.float32)
    space.seed(0)
    return np.array([space.sample() for _ in range(7)], policy.encoder.dtype)
