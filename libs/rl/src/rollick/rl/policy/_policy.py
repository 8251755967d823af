"""The policy: one definition for rollouts, evaluation, loading and export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import is_
from os import PathLike
from typing import Any, get_args

import numpy as np
import torch
from gymnasium.spaces import Space
from numpy.typing import NDArray
from torch import Tensor, nn

from rollick.envs import UsageError
from rollick.envs.spaces import space_from_json, space_to_json, split, without_mask
from rollick.rl.batch import SampleBatch
from rollick.rl.capture import Captured, Kin
from rollick.rl.checkpoint import Checkpoint, Which
from rollick.rl.exploration import ExplorationConfig, make_exploration
from rollick.rl.models import ActionDistribution, Encoder, HeadConfig, ModelConfig, Network, Recall
from rollick.rl.policy._acting import Manner, Parts
from rollick.rl.policy._inputs import (
    checked_masks,
    checked_observations,
    checked_states,
    masks_within,
)


@dataclass(slots=True)
class ActionInfo:
    """A policy's decision, for one observation or for a batch.

    Attributes:
        action: What to pass to the env.
        raw_action: What the distribution gave, before scaling and clipping: the continuous
            dimensions, then the index chosen in each discrete branch.
        log_probs: The log-probability of each part of ``raw_action``.
        state: What to pass with the next observation, or ``None`` if nothing is remembered.
    """

    action: Any
    raw_action: Any
    log_probs: Any
    state: Any = None

    @property
    def log_prob(self) -> Any:
        """The log-probability of the whole action."""
        return self.log_probs.sum(-1)


class Policy(Parts):
    """Encoder, network, distribution and action scaling, from raw observation to env-ready action.

    Args:
        observation_space: Any space that :class:`~rollick.envs.spaces.Layout` takes.
        action_space: Likewise, of a fixed size.
        model: The network to build. By default, it follows from the observation space.
        head: What the network's outputs mean. By default, a distribution to draw from.
        exploration: How it acts when exploring. By default, it draws from that distribution.
        normalize_obs: Whether Box observations are standardised by running statistics.
        device: Where the weights live.
        capture: Whether acting is captured. If not, it runs in eager PyTorch.

    Attributes:
        encoder: Turns raw observations into floats, and holds their statistics.
        network: The learned network.
        head: Turns the network's outputs into actions.
        exploration: Chooses actions while training.
        model_config: The resolved settings of the network.
        memory_size: The length of the network's memory, or 0 if it has none.
        state_size: That, and the length of what the exploration keeps for each agent.
        obs_dtype: The type in which :meth:`act` takes observations.
        takes_ranks: Whether its exploration differs from env to env.

    Example:
        >>> from gymnasium.spaces import Box, Discrete
        >>> policy = Policy(Box(-1, 1, (4,)), Discrete(3))
        >>> int(policy.get_action([0.1, 0, 0, 0], mask=[False, False, True]).action)
        2
    """

    _masked: Tensor

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        model: ModelConfig | None = None,
        *,
        head: HeadConfig | None = None,
        exploration: ExplorationConfig | None = None,
        normalize_obs: bool = True,
        device: torch.device | str = "cpu",
        capture: bool = True,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = without_mask(observation_space), action_space
        self.register_buffer("_masked", torch.tensor(self.observation_space != observation_space))
        self.model_config = (model or ModelConfig()).resolved(self.observation_space)
        self._options: dict[str, Any] = {
            "head": head or HeadConfig(),
            "exploration": exploration or ExplorationConfig(),
            "normalize_obs": normalize_obs,
            "capture": capture,
        }
        self.encoder = Encoder(
            self.observation_space, normalize=normalize_obs, clip=self.model_config.obs_clip
        )
        self.head = self._options["head"].build(action_space, self.model_config)
        # A small last layer starts the policy off close to indifferent.
        self.network = Network(self.encoder, self.model_config, self.head.size, gain=0.01)
        self.exploration = make_exploration(
            self._options["exploration"], self.head, self.network.dense
        )
        self.memory_size = self.network.trunk.memory_size
        self.state_size = self.memory_size + self.exploration.state_size
        self.obs_dtype = self.encoder.dtype
        self.takes_ranks = bool(self.exploration.config.per_worker)
        self.device = torch.device(device)
        self.to(self.device).eval()
        self._acting = {
            manner: Captured(
                partial(self._act, manner),
                "The policy",
                device=device,
                batched=True,
                enabled=capture,
            )
            for manner in get_args(Manner)
        }
        # Looking up a submodule costs as much as a small layer.
        self._quick = self.exploration, self.head.layout, len(self.head.layout.leaves)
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
        model: Mapping[str, Any] | None = None,
        exploration: type | None = None,
        device: torch.device | str = "cpu",
    ) -> "Policy":
        """Load a trained policy. This builds no env.

        Args:
            path: A run folder or a checkpoint file.
            policy_id: Which policy, where the run trains several, or for one that is frozen.
            checkpoint: Which of a run folder's checkpoints.
            model: Those keys of ``model`` that could not be saved, or no longer find their code:
                ``custom``, ``kwargs`` or ``distribution``.
            exploration: Likewise, your own exploration's class.
            device: Where to put the weights, wherever they were trained.

        Raises:
            rollick.envs.UsageError: If the checkpoint is missing or damaged, or names code that
                cannot be found.
        """
        saved = path if isinstance(path, Checkpoint) else Checkpoint.read(path, checkpoint)
        described, weights = saved.policy(policy_id)
        if "scripted" in described:
            raise UsageError(f"'{policy_id}' is scripted, so it has no weights to load.")
        # Building draws initial weights, which must not disturb the caller's random stream.
        with torch.random.fork_rng([]):
            policy = cls.from_description(described, model, exploration, device)
        policy.set_weights(weights)
        return policy

    @classmethod
    def from_description(
        cls,
        described: Mapping[str, Any],
        model: Mapping[str, Any] | None = None,
        exploration: Any = None,
        device: torch.device | str = "cpu",
    ) -> "Policy":
        """Return a new policy of the architecture that :meth:`describe` described.

        The other arguments are those of :meth:`load`.
        """
        settings = {**described["model"], **(model or {})}
        settings["kwargs"] = described["model"]["kwargs"] | dict(settings["kwargs"])
        explores = described["exploration"] | ({"type": exploration} if exploration else {})
        return cls(
            space_from_json(described["observation_space"]),
            space_from_json(described["action_space"]),
            ModelConfig.parse(settings),
            head=HeadConfig.parse(described["head"]),
            exploration=ExplorationConfig.parse(explores),
            normalize_obs=described["normalize_obs"],
            device=device,
        )

    @property
    def is_masked(self) -> bool:
        """Whether it has learned under action masks, so that an export takes them."""
        return bool(self._masked)

    @is_masked.setter
    def is_masked(self, value: bool) -> None:
        self._masked.fill_(value)

    def get_action(
        self, obs: Any, *, explore: bool = False, state: Any = None, mask: Any = None
    ) -> ActionInfo:
        """Decide for one raw observation.

        Args:
            obs: The observation, as the env gave it.
            explore: Whether to act as in training. If not, take the most likely action.
            state: The last decision's ``state``, or ``None`` at the start of an episode.
            mask: True for each discrete action that is allowed. By default, the observation's
                ``action_mask`` if it has one.

        Raises:
            rollick.envs.UsageError: If the observation, state or mask does not fit.
        """
        states, masks = (None if one is None else [one] for one in (state, mask))
        info = self._decide_checked([obs], explore, states, masks)
        (action,) = self._quick[1].unpack(info.action)
        after = None if info.state is None else info.state[0]
        return ActionInfo(action, info.raw_action[0], info.log_probs[0], after)

    def get_actions(
        self, obs: Any, *, explore: bool = False, state: Any = None, mask: Any = None
    ) -> ActionInfo:
        """Decide for a batch of raw observations, as :meth:`get_action` does for one.

        The batch is a list, or is as a Gymnasium vector env gives it. The actions are as one takes
        them. Set the rows of ``state`` to zero where an episode starts.
        """
        info = self._decide_checked(obs, explore, state, mask)
        info.action = self._quick[1].unpack_batch(info.action)
        return info

    def act(
        self,
        obs: NDArray[Any],
        mask: NDArray[np.bool_] | None = None,
        state: NDArray[np.float32] | None = None,
        ranks: NDArray[np.float32] | None = None,
        *,
        explore: bool,
    ) -> ActionInfo:
        """Decide for a batch that is checked and packed, and return packed actions.

        Args:
            obs: The observations, in the encoder's dtype.
            mask: Their masks.
            state: ``(rows, state_size)``, unless that is 0.
            ranks: Each row's place among a run's envs, from 0 to 1, for per-worker exploration.
            explore: Whether to act as in training.
        """
        exploration, layout, count = self._quick
        manner = ("random" if exploration.is_warming_up else "explore") if explore else "greedy"
        arrays = split(obs)
        if state is not None:
            arrays.append(state)
        if self.takes_ranks:
            arrays.append(np.zeros(len(obs), np.float32) if ranks is None else ranks)
        if mask is not None:
            arrays.append(mask)
        results = self._acting[manner](*arrays)
        return ActionInfo(layout.join(results[:count]), *results[count:])

    def forward(
        self,
        obs: Tensor | Sequence[Tensor],
        mask: Tensor | None = None,
        recall: Recall | None = None,
    ) -> ActionDistribution:
        """Return the action distribution for each raw observation, for losses."""
        distribution: ActionDistribution = self.head(
            self.network(self.encoder(obs), recall)[0], mask
        )
        return distribution

    def review(self, batch: SampleBatch) -> None:
        """Fold transitions that were learned from into the statistics and the exploration."""
        self.encoder.update(batch["obs"])
        if "masks" in batch:
            self._masked.fill_(True)
        self.exploration.review(len(batch), partial(self.perturbation, batch))

    def describe(self) -> dict[str, Any]:
        """Return all that :meth:`load` needs besides the weights, as JSON values."""
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "model": self.model_config.to_plain(),
            "head": self._options["head"].to_plain(),
            "exploration": self._options["exploration"].to_plain(),
            "normalize_obs": self._options["normalize_obs"],
        }

    def blank(self) -> Callable[..., "Policy"]:
        """Return a function, which pickles, that builds this architecture on a CPU."""
        arguments = self.observation_space, self.action_space, self.model_config
        return partial(Policy, *arguments, **self._options)

    def copy(self, device: torch.device | str = "cpu") -> "Policy":
        """Return an independent policy that acts as this one does now."""
        with torch.random.fork_rng([]):
            twin = self.blank()(device=device)
        twin.load_state_dict(self.state_dict())
        return twin

    def get_weights(self) -> dict[str, NDArray[Any]]:
        """Return a copy of the weights, the observation statistics and the exploration's state."""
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

    def _decide_checked(self, obs: Any, explore: bool, state: Any, mask: Any) -> ActionInfo:
        rows = checked_observations(obs, self.encoder)
        mask = masks_within(obs) if mask is None else mask
        masks = None if mask is None else checked_masks(mask, self.head, len(rows))
        states = checked_states(state, len(rows), self.memory_size, self.state_size)
        self._notice_new_layers()
        return self.act(rows, masks, states, explore=explore)

    def _notice_new_layers(self) -> None:
        """Capture anew if a layer or weight has been swapped for another since the last call."""
        members = list(chain.from_iterable(map(dict.values, self._tables)))
        if members and len(members) == len(self._members) and all(map(is_, members, self._members)):
            return
        modules: list[nn.Module] = list(self.modules())
        tables: Any = ((one._modules, one._parameters, one._buffers) for one in modules)
        self._tables = [table for table in chain.from_iterable(tables) if table]
        # Only code that we know can be trusted to do the same work in every instance.
        is_stock = (
            not self._members
            and not self.model_config.custom
            and all(
                type(one).__module__.startswith(("rollick.rl.", "torch.nn.")) for one in modules
            )
        )
        tensors = [*self.parameters(), *self.buffers()]
        for manner, captured in self._acting.items():
            captured.forget()
            captured.kin = Kin((manner, repr(self.describe())), tensors) if is_stock else None
        self._members = list(chain.from_iterable(map(dict.values, self._tables)))

    def _act(self, manner: Manner, *tensors: Tensor) -> list[Tensor]:
        count = len(self.encoder.shapes)
        rest = iter(tensors[count:])
        state = next(rest) if self.state_size else None
        ranks = next(rest) if self.takes_ranks else None
        decided = self.decide(
            tensors[:count], manner, mask=next(rest, None), state=state, ranks=ranks
        )
        results = [*decided.leaves, decided.actions, decided.log_probs]
        return results if decided.state is None else [*results, decided.state]
