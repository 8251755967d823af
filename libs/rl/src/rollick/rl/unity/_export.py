"""A policy as a model that Unity ML-Agents loads."""

import logging
from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from torch import Tensor

from rollick.envs import UsageError
from rollick.rl._files import prepare_output, replace_file
from rollick.rl.capture import CaptureError
from rollick.rl.capture._export import write
from rollick.rl.models import QValueHead
from rollick.rl.models._distributions import side_by_side
from rollick.rl.policy import Policy
from rollick.rl.unity._checker import check_model
from rollick.rl.unity._dialect import UnityGraph, lower_for_unity
from rollick.rl.unity._model import MASKS, MEMORY_IN, MEMORY_OUT, UnityModel
from rollick.rl.unity._operators import BARRACUDA, OPSETS
from rollick.rl.unity._spaces import Sensor, check_actions, sensors_of

if TYPE_CHECKING:
    from rollick.envs.unity import BehaviorSpec

_log = logging.getLogger(__name__)

_VERSION = 3
_USUAL_OPSET = 9
_EXAMPLES = 7


def export_unity(
    policy: Policy, path: str | PathLike[str], *, spec: "BehaviorSpec | None" = None
) -> None:
    """Write a policy as one ``.onnx`` file, for an agent's Behavior Parameters in Unity.

    Normalising, masks, memory, action scaling and sampling are in the graph. The sampled outputs
    are draws from the policy's own distribution, with no exploration noise. DQN and TD3 have no
    such distribution, so theirs are the deterministic ones.

    Nothing is written unless the model passes :func:`check_unity_model`.

    Args:
        policy: The policy to write.
        path: The file to create or replace.
        spec: The behaviour that it is for, to check against. It is needed only if a sensor is
            empty, as such a sensor has a number in Unity and no place in the policy's space.

    Raises:
        rollick.envs.UsageError: If Unity cannot feed the policy's spaces, or run its model.
    """
    if not isinstance(policy, Policy):
        raise UsageError(f"A {type(policy).__name__} has no network to export.")
    shapes = None if spec is None else [one.shape for one in spec.observation_specs]
    sensors = sensors_of(policy.observation_space, shapes)
    check_actions(policy.action_space)
    policy = policy if policy.device.type == "cpu" else policy.copy()
    inputs = _examples(policy, sensors, shapes)

    def act(*tensors: Tensor) -> dict[str, Tensor]:
        return _outputs(policy, sensors, dict(zip(inputs, tensors, strict=True)))

    # For so few rows, threads would only wait for cores that the game is using.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([]):
            model = _write(act, inputs)
    finally:
        torch.set_num_threads(threads)
    check_model(UnityModel(model, "The exported model"), spec)
    replace_file(prepare_output(path), model)


def _write(act: Callable[..., dict[str, Tensor]], inputs: dict[str, NDArray[Any]]) -> bytes:
    """Write for every inference package if that can be done, and otherwise for Sentis."""
    names = list(act(*(torch.from_numpy(one[:1]) for one in inputs.values())))

    def written(graph: UnityGraph) -> bytes:
        return write(graph, lower_for_unity, lambda *x: list(act(*x).values()), inputs, names)

    try:
        model = written(graph := UnityGraph(_USUAL_OPSET))
        needs = ", ".join(sorted(graph.operators() - BARRACUDA))
    except CaptureError:
        try:
            model, needs = written(UnityGraph(OPSETS[-1])), f"opset {OPSETS[-1]}"
        except CaptureError as error:
            raise UsageError(f"This policy cannot be exported, because {error}.") from error
    if needs:
        _log.warning("This model uses %s, so it is for ML-Agents 3.0 or later (Sentis).", needs)
    return model


def _outputs(policy: Policy, sensors: list[Sensor], fed: dict[str, Tensor]) -> dict[str, Tensor]:
    head = policy.head
    decided = policy.decide(
        [sensor.read(fed[sensor.name]) for sensor in sensors],
        "greedy",
        mask=fed[MASKS] > 0.5 if MASKS in fed else None,
        state=fed[MEMORY_IN].flatten(1) if MEMORY_IN in fed else None,
    )
    # The softmax of some values is not a policy that anything learned.
    is_greedy = isinstance(head, QValueHead)
    drawn = decided.leaves if is_greedy else head.to_env(decided.distribution.sample())

    def joined(leaves: list[Tensor], kind: str) -> Tensor:
        pairs = zip(leaves, head.layout.leaves, strict=True)
        wanted = [x for x, (_, space) in pairs if isinstance(space, Box) == (kind == "continuous")]
        return side_by_side([x.reshape(len(x), -1) for x in wanted])

    stated: dict[str, Any] = {"version_number": [_VERSION], "memory_size": [policy.memory_size]}
    outputs = {}
    for kind, is_used, sizes in (
        ("continuous", head.continuous, [head.continuous]),
        ("discrete", head.branches, [head.branches]),
    ):
        if is_used:
            stated[f"{kind}_action_output_shape"] = sizes
            outputs[f"{kind}_actions"] = joined(drawn, kind)
            outputs[f"deterministic_{kind}_actions"] = joined(decided.leaves, kind)
    if decided.state is not None:
        outputs[MEMORY_OUT] = decided.state.unsqueeze(1)
    return {name: torch.tensor(one, dtype=torch.float32) for name, one in stated.items()} | outputs


def _examples(
    policy: Policy, sensors: list[Sensor], shapes: list[tuple[int, ...]] | None
) -> dict[str, NDArray[Any]]:
    sizes = {sensor.name: sensor.shape for sensor in sensors}
    sizes |= {f"obs_{n}": shape for n, shape in enumerate(shapes or ()) if 0 in shape}
    if policy.memory_size:
        sizes[MEMORY_IN] = 1, policy.memory_size
    rng = np.random.default_rng(0)
    inputs = {name: rng.random((_EXAMPLES, *shape), np.float32) for name, shape in sizes.items()}
    if policy.head.branches:
        inputs[MASKS] = np.ones((_EXAMPLES, sum(policy.head.branches)), np.float32)
    return inputs
