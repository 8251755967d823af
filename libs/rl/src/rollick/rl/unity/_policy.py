"""A model that ML-Agents trained, as a frozen policy."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from numpy.typing import NDArray

from rollick.envs import Behavior, UsageError
from rollick.envs.spaces import branches, split
from rollick.rl.capture._sessions import open_session
from rollick.rl.policy import ActionInfo, ScriptedPolicy
from rollick.rl.unity._checker import check_fit, check_tensors
from rollick.rl.unity._model import MASKS, MEMORY_IN, MEMORY_OUT, VECTOR, VISUAL, UnityModel
from rollick.rl.unity._noise import gumbel, without_randomness
from rollick.rl.unity._spaces import check_actions, sensors_of


class UnityModelPolicy(ScriptedPolicy):
    """Plays a ``.onnx`` model for Unity ML-Agents, of version 2 or 3. Make one with :meth:`load`.

    Exploring, it samples as the model does in Unity, but from PyTorch's generator. Otherwise it is
    deterministic, even if the model has no deterministic outputs.

    The model's bytes are its weights, so workers and checkpoints do not need the file.

    Args:
        observation_space: What it observes: a leaf for each sensor, in Unity's order.
        action_space: What it may do.
    """

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(observation_space, action_space)
        check_actions(action_space)
        self._branches = branches(action_space)
        self._model: UnityModel | None = None

    @classmethod
    def load(cls, path: str | PathLike[str], behavior: Behavior) -> "UnityModelPolicy":
        """Read a model, to play one of an env's behaviours.

        Raises:
            rollick.envs.UsageError: If the file is not such a model, or does not fit.
        """
        policy = cls(behavior.observation_space, behavior.action_space)
        policy._open(UnityModel.read(path))
        return policy

    @staticmethod
    def reads(path: str | PathLike[str]) -> bool:
        """Tell whether a path names a model, and not a run or a checkpoint."""
        return str(path).lower().endswith(".onnx") and not Path(path).expanduser().is_dir()

    def act(
        self,
        obs: NDArray[Any],
        mask: NDArray[np.bool_] | None = None,
        state: NDArray[np.float32] | None = None,
        ranks: NDArray[np.float32] | None = None,
        *,
        explore: bool,
    ) -> ActionInfo:
        """Decide for a packed batch, as :meth:`rollick.rl.policy.Policy.act` does."""
        if (model := self._model) is None:
            raise UsageError("This policy has no model. Name one as `frozen`, or call its load.")
        rows = len(obs)
        feed = self._observed(model, obs)
        feed |= {name: noise.draw(rows, explore=explore) for name, noise in self._noises.items()}
        if mask is not None and MASKS in model.inputs:
            feed[MASKS] = mask.astype(np.float32)
        if state is not None and self.state_size:
            feed[MEMORY_IN] = state[:, None]
        if explore and "epsilon" in model.inputs:
            feed["epsilon"] = torch.randn(rows, *model.shape("epsilon")).numpy()
        feed |= {name: model.blank(name, rows) for name in model.inputs if name not in feed}

        wanted = self._wanted[explore]
        found = dict(zip(wanted, self._session.run([*wanted.values()], feed), strict=True))
        if model.version == 2 and self._branches:
            found["discrete"] = self._choose(found["discrete"], mask, explore)
        return self.decided(self._packed(found), found["memory"][:, 0] if self.state_size else None)

    def describe(self) -> dict[str, Any]:
        """Return all that a checkpoint needs besides the model, as JSON values."""
        public = {"scripted": f"{__package__}:UnityModelPolicy"}
        return super().describe() | (public if type(self) is UnityModelPolicy else {})

    def get_weights(self) -> dict[str, NDArray[Any]]:
        """Return the model's bytes."""
        return {"model": np.frombuffer(self._model.contents, np.uint8)} if self._model else {}

    def set_weights(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Take on the model that another's :meth:`get_weights` returned."""
        contents = weights["model"].tobytes() if weights else None
        if contents and (self._model is None or contents != self._model.contents):
            self._open(UnityModel(contents, "The saved model"))

    def _open(self, model: UnityModel) -> None:
        check_tensors(model)
        # The bridge leaves empty sensors out of the space, but the model still numbers them.
        declared = [model.shape(name) for name in model.numbered("obs_").values()]
        sensors = sensors_of(self.observation_space, declared)
        shapes = [sensor.shape for sensor in sensors]
        for number in (n for n, shape in enumerate(declared) if 0 in shape):
            shapes.insert(number, declared[number])
        boxes = [leaf for _, leaf in self._actions.leaves if isinstance(leaf, Box)]
        check_fit(model, shapes, sum(math.prod(box.shape) for box in boxes), self._branches)

        contents, self._noises = without_randomness(model)
        self._model, self._sensors, self._session = model, sensors, open_session(contents)
        self.state_size = self.memory_size = model.memory_size
        sampled = {k: names[0] for k in ("continuous", "discrete") if (names := model.actions(k))}
        sampled |= {"memory": MEMORY_OUT} if model.memory_size else {}
        best = {kind: f"deterministic_{name}" for kind, name in sampled.items()}
        best = {kind: name for kind, name in best.items() if name in model.outputs}
        self._wanted = {True: sampled, False: sampled | best}

    def _observed(self, model: UnityModel, obs: NDArray[Any]) -> dict[str, NDArray[Any]]:
        fed = {
            one.name: one.feed(leaf) for one, leaf in zip(self._sensors, split(obs), strict=True)
        }
        if model.version != 2:
            return fed
        vectors, images = ([x for x in fed.values() if x.ndim == rank] for rank in (2, 4))
        fed = {f"{VISUAL}{n}": image for n, image in enumerate(images)}
        return fed | ({VECTOR: np.concatenate(vectors, 1)} if vectors else {})

    def _choose(self, log_probs: NDArray[Any], mask: Any, explore: bool) -> NDArray[Any]:
        """Choose in each branch, which Unity does for a model of version 2."""
        scores = log_probs + gumbel(torch.rand(log_probs.shape).numpy()) if explore else log_probs
        scores = scores if mask is None else np.where(mask, scores, -np.inf)
        parts = np.split(scores, np.cumsum(self._branches[:-1], dtype=int), 1)
        return np.stack([part.argmax(1) for part in parts], 1)

    def _packed(self, found: dict[str, NDArray[Any]]) -> NDArray[Any]:
        """Deal the columns of each kind out among the action space's leaves."""
        leaves = []
        for _, space in self._actions.leaves:
            kind, shape = "continuous" if isinstance(space, Box) else "discrete", space.shape or ()
            size = math.prod(shape)
            columns, found[kind] = found[kind][:, :size], found[kind][:, size:]
            leaves.append(columns.reshape(len(columns), *shape))
        return self._actions.join(leaves)
