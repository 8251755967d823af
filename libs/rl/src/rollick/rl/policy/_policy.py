"""The policy: one definition for rollouts, evaluation, loading and export."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import is_
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from rollick.envs import UsageError, did_you_mean
from rollick.rl.capture import Captured
from rollick.rl.checkpoint import Checkpoint, Which
from rollick.rl.models import ActionDistribution, Model, ModelConfig, make_encoder, make_head
from rollick.rl.policy._spaces import (
    checked_masks,
    checked_observations,
    space_from_json,
    space_to_json,
)

DEFAULT_POLICY = "default"
"""The id of the policy in a run that has only one."""


@dataclass(slots=True)
class ActionInfo:
    """A policy's decision, for one observation or for a batch.

    Attributes:
        action: What to pass to the env.
        raw_action: What the distribution gave, before scaling and clipping.
        log_prob: The log-probability of ``raw_action``.
        state: The memory to pass with the next observation, or ``None`` if the model has none.
    """

    action: Any
    raw_action: Any
    log_prob: Any
    state: Any = None


class Policy(nn.Module):
    """Encoder, model, distribution and action scaling, from raw observation to env-ready action.

    Args:
        observation_space: A Box or Discrete space.
        action_space: A Box or Discrete space.
        model: The model to build. By default, a dense one.
        normalize_obs: Whether Box observations are standardised by running statistics.
        device: Where the weights live.
        capture: Whether acting is captured. If not, it runs in eager PyTorch.

    Attributes:
        encoder: Turns raw observations into floats, and holds their statistics.
        model: The learned network.
        head: Turns the network's outputs into actions.

    Example:
        >>> from gymnasium.spaces import Box, Discrete
        >>> policy = Policy(Box(-1, 1, (4,)), Discrete(3))
        >>> int(policy.get_action([0.1, 0, 0, 0], mask=[False, False, True]).action)
        2
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        model: ModelConfig | None = None,
        *,
        normalize_obs: bool = True,
        device: torch.device | str = "cpu",
        capture: bool = True,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self._model_config, self._normalize_obs = model or ModelConfig(), normalize_obs
        self._capture = capture
        self.encoder = make_encoder(observation_space, normalize=normalize_obs)
        self.head = make_head(action_space)
        self.model = self._model_config.build(self.encoder.shape, self.head.size)
        self.device = torch.device(device)
        self.to(self.device).eval()
        self._sample, self._choose = (
            Captured(function, "The policy", device=device, batched=True, enabled=capture)
            for function in (self._sampled, self._likeliest)
        )
        self._tables: list[dict[str, Any]] = []
        self._members: list[Any] = []
        self._notice_new_layers()

    @classmethod
    def load(
        cls,
        path: str | PathLike[str] | Checkpoint,
        *,
        policy_id: str | None = None,
        checkpoint: Which = "latest",
        model: type[Model] | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
        device: torch.device | str = "cpu",
    ) -> "Policy":
        """Load a trained policy. This builds no env.

        Args:
            path: A run folder or a checkpoint file.
            policy_id: Which policy, where the run has several.
            checkpoint: Which of a run folder's checkpoints.
            model: Your own model's class again, if its saved path no longer finds it.
            model_kwargs: Those of its arguments that were not plain data, and so were not saved.
            device: Where to put the weights, wherever they were trained.

        Raises:
            rollick.envs.UsageError: If the checkpoint is missing or damaged, or names a model
                that cannot be found.
        """
        saved = path if isinstance(path, Checkpoint) else Checkpoint.read(path, checkpoint)
        policies = saved.description["policies"]
        policy_id = policy_id or DEFAULT_POLICY
        if policy_id not in policies:
            raise UsageError(
                f"There is no policy '{policy_id}'.{did_you_mean(policy_id, policies)}"
            )
        described = policies[policy_id]
        settings = described["model"] | ({"custom": model} if model else {})
        settings["kwargs"] = settings["kwargs"] | dict(model_kwargs or {})
        # Building draws initial weights, which must not disturb the caller's random stream.
        with torch.random.fork_rng([]):
            policy = cls(
                space_from_json(described["observation_space"]),
                space_from_json(described["action_space"]),
                ModelConfig.parse(settings),
                normalize_obs=described["normalize_obs"],
                device=device,
            )
        policy.set_weights(saved.tensors_under(f"{policy_id}/policy."))
        return policy

    def get_action(
        self,
        obs: ArrayLike,
        *,
        explore: bool = False,
        state: Any = None,
        mask: ArrayLike | None = None,
    ) -> ActionInfo:
        """Decide for one raw observation.

        Args:
            obs: The observation, as the env gave it.
            explore: Whether to draw an action at random. If not, take the most likely one.
            state: The last decision's ``state``, or ``None`` at the start of an episode.
            mask: True for each discrete action that is allowed.

        Raises:
            rollick.envs.UsageError: If the observation or the mask does not fit the spaces.
        """
        masks: Any = None if mask is None else [mask]
        batch: Any = [obs]
        info = self.get_actions(batch, explore=explore, state=state, mask=masks)
        return ActionInfo(info.action[0], info.raw_action[0], info.log_prob[0])

    def get_actions(
        self,
        obs: ArrayLike,
        *,
        explore: bool = False,
        state: Any = None,
        mask: ArrayLike | None = None,
    ) -> ActionInfo:
        """Decide for a batch of raw observations, as :meth:`get_action` does for one."""
        if state is not None:
            raise UsageError("This policy has no memory, so its state is always None.")
        rows = checked_observations(obs, self.observation_space, self.encoder.dtype)
        masks = None if mask is None else checked_masks(mask, self.action_space, len(rows))
        self._notice_new_layers()
        return self.act(rows, masks, explore=explore)

    def act(
        self, obs: NDArray[Any], mask: NDArray[np.bool_] | None, *, explore: bool
    ) -> ActionInfo:
        """Decide for a batch that is already checked, and in the encoder's dtype."""
        decide = self._sample if explore else self._choose
        action, raw_action, log_prob = decide(obs) if mask is None else decide(obs, mask)
        return ActionInfo(action.astype(self.action_space.dtype, copy=False), raw_action, log_prob)

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> tuple[ActionDistribution, Tensor]:
        """Return the action distribution and the value of each raw observation, for losses."""
        outputs, values = self.model(self.encoder(obs))
        if outputs.shape != (len(obs), self.head.size) or values.shape != (len(obs),):
            raise UsageError(
                f"{type(self.model).__name__}.forward should return shapes "
                f"{(len(obs), self.head.size)} and {(len(obs),)}, "
                f"not {tuple(outputs.shape)} and {tuple(values.shape)}."
            )
        return self.head(outputs, mask), values

    def describe(self) -> dict[str, Any]:
        """Return all that :meth:`load` needs besides the weights, as JSON values."""
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "model": self._model_config.to_plain(),
            "normalize_obs": self._normalize_obs,
        }

    def blank(self) -> Callable[[], "Policy"]:
        """Return a function, which pickles, that builds this architecture on a CPU."""
        arguments = self.observation_space, self.action_space, self._model_config
        return partial(Policy, *arguments, normalize_obs=self._normalize_obs, capture=self._capture)

    def get_weights(self) -> dict[str, NDArray[Any]]:
        """Return a copy of the weights and the observation statistics."""
        return {name: one.numpy(force=True).copy() for name, one in self.state_dict().items()}

    def set_weights(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Take on what another policy's :meth:`get_weights` returned.

        Raises:
            rollick.envs.UsageError: If they are for another architecture. Nothing is changed.
        """
        ours = {name: tuple(tensor.shape) for name, tensor in self.state_dict().items()}
        theirs = {name: array.shape for name, array in weights.items()}
        for name in sorted(ours | theirs):
            if ours.get(name) != theirs.get(name):
                raise UsageError(
                    f"The saved weights do not fit this model: {name} is "
                    f"{theirs.get(name, 'missing')} there and {ours.get(name, 'missing')} here."
                )
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def _notice_new_layers(self) -> None:
        """Capture anew if a layer or weight has been swapped for another since the last call."""
        members = list(chain.from_iterable(map(dict.values, self._tables)))
        if members and len(members) == len(self._members) and all(map(is_, members, self._members)):
            return
        tables: Any = ((one._modules, one._parameters, one._buffers) for one in self.modules())
        self._tables = [table for table in chain.from_iterable(tables) if table]
        if self._members:
            self._sample.forget()
            self._choose.forget()
        self._members = list(chain.from_iterable(map(dict.values, self._tables)))

    def _sampled(self, obs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ...]:
        return self._decide(obs, mask, explore=True)

    def _likeliest(self, obs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ...]:
        return self._decide(obs, mask, explore=False)

    @torch.no_grad()
    def _decide(self, obs: Tensor, mask: Tensor | None, *, explore: bool) -> tuple[Tensor, ...]:
        distribution, _ = self.eval()(obs, mask)
        drawn = distribution.sample() if explore else distribution.mode()
        return self.head.to_env(drawn), drawn, distribution.log_prob(drawn)
