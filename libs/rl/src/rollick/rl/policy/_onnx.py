"""A policy as a self-contained ONNX file."""

import copy
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from numpy.typing import NDArray
from torch import Tensor

from rollick.envs import UsageError
from rollick.envs.spaces import MASK_KEY, Layout, split
from rollick.rl._files import prepare_output, replace_file
from rollick.rl.capture import OPSETS, CaptureError, to_onnx
from rollick.rl.policy._policy import Policy

_EXAMPLES = 7


def export_onnx(
    policy: Policy, path: str | PathLike[str], *, opset: int = OPSETS[-1], explore: bool = False
) -> None:
    """Write a policy, normalising and action scaling included, as an ONNX model.

    Every input and output has a free batch axis. The input is ``obs`` and the output ``action``; a
    nested space has one for each leaf, such as ``obs.camera`` and ``action.0``. A policy that has
    acted under masks also takes ``action_mask``. One with memory takes ``state``, which is zeros
    at the start of an episode, and gives ``next_state``.

    Args:
        policy: The policy to write.
        path: The file to create or replace.
        opset: The ONNX opset, from 9 to 17.
        explore: Whether the model explores as the policy does, inside the graph.

    Raises:
        rollick.envs.UsageError: If the policy's model cannot be written in this opset.
    """
    if opset not in OPSETS:
        raise UsageError(f"The opset is {opset}, but should be from {OPSETS[0]} to {OPSETS[-1]}.")
    on_cpu = policy if policy.device.type == "cpu" else policy.copy()
    inputs = _examples(on_cpu, explore)
    count = len(policy.encoder.shapes)

    def act(*tensors: Tensor) -> list[Tensor]:
        named = dict(zip(inputs, tensors, strict=True))
        manner: Any = "explore" if explore else "greedy"
        decided = on_cpu.decide(
            tensors[:count], manner, mask=named.get(MASK_KEY), state=named.get("state")
        )
        return decided.leaves if decided.state is None else [*decided.leaves, decided.state]

    outputs = _names("action", policy.head.layout) + ["next_state"] * ("state" in inputs)
    try:
        with torch.random.fork_rng([]):
            model = to_onnx(act, inputs, outputs, opset=opset)
    except CaptureError as error:
        raise UsageError(f"This policy cannot be exported, because {error}.") from error
    replace_file(prepare_output(path), model)


def _names(stem: str, layout: Layout) -> list[str]:
    return [f"{stem}.{path}" if path else stem for path, _ in layout.leaves]


def _examples(policy: Policy, explore: bool) -> dict[str, NDArray[Any]]:
    layout, rng = policy.encoder.layout, np.random.default_rng(0)
    blanks = split(np.zeros((_EXAMPLES, *layout.shape), policy.encoder.dtype))
    inputs = {
        name: (rng.normal(size=blank.shape) if blank.dtype.kind == "f" else _members(space)).astype(
            blank.dtype
        )
        for name, blank, (_, space) in zip(
            _names("obs", layout), blanks, layout.leaves, strict=True
        )
    }
    if policy.is_masked:
        inputs[MASK_KEY] = np.ones((_EXAMPLES, sum(policy.head.branches)), np.bool_)
    if size := policy.state_size if explore else policy.memory_size:
        inputs["state"] = rng.normal(size=(_EXAMPLES, size)).astype(np.float32)
    return inputs


def _members(space: Space[Any]) -> NDArray[Any]:
    space = copy.deepcopy(space)
    space.seed(0)
    return np.array([space.sample() for _ in range(_EXAMPLES)])
