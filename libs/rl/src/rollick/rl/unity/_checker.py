"""What Unity ML-Agents requires of a model."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from rollick.envs import UsageError
from rollick.rl.unity._model import (
    MASKS,
    MEMORY_IN,
    MEMORY_OUT,
    VECTOR,
    VISUAL,
    UnityModel,
    messages,
)
from rollick.rl.unity._operators import OPSETS, SENTIS

if TYPE_CHECKING:
    from rollick.envs.unity import BehaviorSpec

_LEGACY_INPUTS = ("batch_size", "sequence_length", "prev_action", "epsilon")
_TRIED_ROWS = 3


def check_unity_model(path: str | PathLike[str], spec: "BehaviorSpec | None" = None) -> None:
    """Check that a file is a model for Unity ML-Agents, of version 2 or 3.

    This checks the opset, the operators, and the name, type and shape of each tensor. Like Unity,
    it runs the model to read its constants.

    Args:
        path: The ``.onnx`` file.
        spec: A behaviour whose sensors and actions the model must also fit.

    Raises:
        rollick.envs.UsageError: If it is not such a model. Each fault has a line, which starts with
            the name of the tensor or operator.
    """
    check_model(UnityModel.read(path), spec)


def check_model(model: UnityModel, spec: "BehaviorSpec | None") -> None:
    """Check a model's operators, its tensors and its fit."""
    _refuse(model, "cannot be imported by Unity", _operator_faults(model))
    check_tensors(model)
    if spec is not None:
        check_fit(model, [one.shape for one in spec.observation_specs], *spec.action_spec)


def check_tensors(model: UnityModel) -> None:
    """Check a model's inputs and outputs. Each stage relies on those before it."""
    for stage in (_input_faults, _constant_faults, _tensor_faults):
        _refuse(model, "is not a model for Unity ML-Agents", stage(model))


def check_fit(
    model: UnityModel, shapes: Sequence[tuple[int, ...]], continuous: int, branches: Sequence[int]
) -> None:
    """Check a sound model against a behaviour's sensors and actions."""
    faults = chain(_sensor_misfits(model, shapes), _action_misfits(model, continuous, branches))
    _refuse(model, "does not fit the behaviour", faults)


def _refuse(model: UnityModel, verdict: str, faults: Iterable[str]) -> None:
    if lines := "".join(f"\n  {fault}." for fault in faults):
        raise UsageError(f"{model.title} {verdict}:{lines}")


def _operator_faults(model: UnityModel) -> Iterator[str]:
    graph, standard = model.proto.graph, ("", "ai.onnx")
    for one in model.proto.opset_import:
        if one.domain in standard and one.version not in OPSETS:
            yield f"opset: is {one.version}, but should be from {OPSETS[0]} to {OPSETS[-1]}"
    used = {x.op_type if x.domain in standard else f"{x.domain}.{x.op_type}" for x in graph.node}
    for operator in sorted(used - SENTIS):
        yield f"{operator}: Unity's inference packages lack this operator"


def _input_faults(model: UnityModel) -> Iterator[str]:
    sensors = [*model.numbered("obs_").values(), *model.numbered(VISUAL).values(), VECTOR]
    for name, declared in model.inputs.items():
        if name in _LEGACY_INPUTS:
            continue
        if name not in (*sensors, MASKS, MEMORY_IN):
            yield f"{name}: Unity feeds no input of this name"
        elif declared.elem_type != messages.TensorProto.FLOAT:
            found = messages.TensorProto.DataType.Name(declared.elem_type).lower()
            yield f"{name}: is {found}, but Unity feeds float32"
        elif not 1 <= len(model.shape(name)) <= 3:
            yield f"{name}: should have a batch axis, and one to three more"
        elif declared.shape.dim[0].dim_value > 0:
            yield f"{name}: its batch axis should be free"
        elif -1 in model.shape(name):
            yield f"{name}: only its batch axis may be free"


def _constant_faults(model: UnityModel) -> Iterator[str]:
    if faults := [*_constant(model, "version_number"), *_constant(model, "memory_size")]:
        yield from faults
        return
    if model.version not in (2, 3):
        yield f"version_number: is {model.version}, but should be 2 or 3"
    if model.memory_size < 0:
        yield f"memory_size: is {model.memory_size}, but should be 0 or more"
    if model.memory_size and model.version == 2:
        yield "memory_size: a model of version 2 cannot have memory"
    kinds = {kind: names for kind in ("continuous", "discrete") if (names := model.actions(kind))}
    if not kinds:
        yield "continuous_actions, discrete_actions: there is neither output"
    for kind, (actions, sizes) in kinds.items():
        yield from (faults := list(_constant(model, sizes, is_list=kind == "discrete")))
        if not faults and min(model.stated(sizes), default=0) < 1:
            yield f"{sizes}: should be positive, or {actions} left out"


def _constant(model: UnityModel, name: str, *, is_list: bool = False) -> Iterator[str]:
    if name not in model.outputs:
        yield f"{name}: there is no such output"
        return
    found = model.first_run[name]
    if found.dtype != np.float32:
        yield f"{name}: is {found.dtype}, but Unity reads float32"
    elif not np.isfinite(found).all() or (found.size != 1 and not is_list):
        yield f"{name}: should be one number, not {found.tolist()!s:.60}"


def _tensor_faults(model: UnityModel) -> Iterator[str]:
    yield from _sensor_faults(model)
    continuous, branches = model.sizes("continuous"), model.sizes("discrete")
    inputs: dict[str, tuple[int, ...]] = {MASKS: (sum(branches),)} if branches else {}
    outputs: dict[str, tuple[tuple[int, ...], str]] = {}
    if names := model.actions("continuous"):
        outputs[names[0]] = continuous, "float32"
    if names := model.actions("discrete"):
        # Version 2 gives log-probabilities, and Unity draws from them.
        is_old = model.version == 2
        outputs[names[0]] = ((sum(branches),), "float32") if is_old else ((len(branches),), "int")
    for name in [name for name in outputs if f"deterministic_{name}" in model.outputs]:
        outputs[f"deterministic_{name}"] = outputs[name]
    if model.memory_size:
        inputs[MEMORY_IN] = 1, model.memory_size
        outputs[MEMORY_OUT] = inputs[MEMORY_IN], "float32"
    elif MEMORY_IN in model.inputs:
        yield f"{MEMORY_IN}: is an input, but memory_size is 0"

    for name, shape in inputs.items():
        if name not in model.inputs:
            yield f"{name}: there is no such input"
        elif model.shape(name) != shape:
            yield f"{name}: has shape {model.shape(name)} for an agent, but should have {shape}"
    # Declared shapes prove nothing: ML-Agents' own files get some of them wrong.
    results = model.run_blank(_TRIED_ROWS)
    for name, (shape, kind) in outputs.items():
        if (found := results.get(name)) is None:
            yield f"{name}: there is no such output"
        elif not found.dtype.name.startswith(kind):
            yield f"{name}: is {found.dtype}, but Unity reads {kind}"
        elif found.shape != (wanted := (_TRIED_ROWS, *shape)):
            yield f"{name}: has shape {found.shape} for {_TRIED_ROWS} agents, not {wanted}"


def _sensor_faults(model: UnityModel) -> Iterator[str]:
    old = [*model.numbered(VISUAL).values(), *model.inputs.keys() & {VECTOR}]
    new = list(model.numbered("obs_").values())
    for name in new if model.version == 2 else old:
        yield f"{name}: Unity does not feed this to a model of version {model.version}"
    if not old and not new:
        yield "obs_0: there is no such input"
    for stem in ("obs_", VISUAL):
        numbers = model.numbered(stem)
        for number in sorted(set(range(len(numbers))) - numbers.keys()):
            yield f"{stem}{number}: there is no such input, though there is a later one"


def _sensor_misfits(model: UnityModel, shapes: Sequence[tuple[int, ...]]) -> Iterator[str]:
    wanted = {f"obs_{n}": tuple(shape) for n, shape in enumerate(shapes)}
    if model.version == 2:
        images = [shape for shape in shapes if len(shape) == 3]
        wanted = {name: shape for name, shape in wanted.items() if len(shape) == 2}
        wanted |= {f"{VISUAL}{n}": shape for n, shape in enumerate(images)}
        if floats := sum(shape[0] for shape in shapes if len(shape) == 1):
            wanted[VECTOR] = (floats,)
    for name, shape in wanted.items():
        if name not in model.inputs:
            yield f"{name}: there is no such input, for a sensor of shape {shape}"
        elif model.shape(name) != shape:
            yield f"{name}: has shape {model.shape(name)}, but the behaviour gives {shape}"
    for name in model.inputs:
        if name not in (*wanted, MASKS, MEMORY_IN, *_LEGACY_INPUTS):
            yield f"{name}: the behaviour has no sensor for this input"


def _action_misfits(model: UnityModel, continuous: int, branches: Sequence[int]) -> Iterator[str]:
    if (found := sum(model.sizes("continuous"))) != continuous:
        yield f"continuous_actions: the model has {found}, but the behaviour has {continuous}"
    sizes = model.sizes("discrete")
    if sum(sizes) != sum(branches) if model.version == 2 else sizes != tuple(branches):
        yield (
            f"discrete_actions: the model has branches {sizes}, but the behaviour has "
            f"{tuple(branches)}"
        )
