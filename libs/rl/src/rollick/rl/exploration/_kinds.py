"""The built-in ways of exploring."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from rollick.envs import UsageError, did_you_mean
from rollick.rl._settings import load_class
from rollick.rl.exploration._exploration import Exploration, ExplorationConfig, Explored, uniformly
from rollick.rl.exploration._schedule import Schedule
from rollick.rl.models import ActionHead, Categorical, Gaussian, Joint

_FIRST_WEIGHT_NOISE = 0.05
_WEIGHT_NOISE_STEP = 1.05


class _Random(Exploration):
    def forward(self, distribution: Any, scale: Tensor, state: Tensor | None) -> Explored:
        return uniformly(distribution)


class _Greedy(Exploration):
    def forward(self, distribution: Any, scale: Tensor, state: Tensor | None) -> Explored:
        actions = distribution.mode()
        return Explored(actions, distribution.log_probs(actions))


class _EpsilonGreedy(Exploration):
    """Each branch is random with probability ε, and otherwise greedy."""

    usual_scale = Schedule(start=1, end=0.02, over=20_000)

    def forward(self, distribution: Any, scale: Tensor, state: Tensor | None) -> Explored:
        discrete, epsilon = distribution.discrete, scale.clamp(max=1.0).unsqueeze(2)
        choices = torch.arange(discrete.logits.shape[2], device=scale.device).float()
        greedy = ((choices - discrete.mode().unsqueeze(2)).abs() < 0.5).float()
        chances = epsilon * discrete.uniform().log_table.exp() + (1 - epsilon) * greedy
        mixed = Categorical((chances + 1e-30).log(), discrete.mask)
        return Explored(*Joint(distribution.continuous, mixed).draw())


class _SoftQ(Exploration):
    """Draws from the softmax of the values, or of the logits, over a temperature."""

    usual_scale = Schedule(start=1)

    def forward(self, distribution: Any, scale: Tensor, state: Tensor | None) -> Explored:
        discrete = distribution.discrete
        cooled = Categorical(discrete.logits / scale.clamp(min=1e-6).unsqueeze(2), discrete.mask)
        return Explored(*Joint(distribution.continuous, cooled).draw())


class _GaussianNoise(Exploration):
    """Adds noise to the most likely action, in units where each dimension spans -1 to 1."""

    usual_scale = Schedule(start=0.1)

    def forward(self, distribution: Any, scale: Tensor, state: Tensor | None) -> Explored:
        best = distribution.continuous.mode()
        center = best if state is None else best + (1 - self.config.theta) * state
        noisy = Gaussian(center, scale.clamp(min=1e-8))
        actions, log_probs = Joint(noisy, distribution.discrete).draw()
        wide, choices = actions[:, : best.shape[1]], actions[:, best.shape[1] :]
        # The critic must learn of the action that the env really got.
        clipped = torch.cat([wide.clamp(-1.0, 1.0), choices], 1)
        return Explored(clipped, log_probs, None if state is None else wide - best)


class _OrnsteinUhlenbeck(_GaussianNoise):
    """Gaussian noise that keeps most of its last value."""

    usual_scale = Schedule(start=0.2)

    def __init__(self, config: ExplorationConfig, head: ActionHead, layers: nn.Module) -> None:
        super().__init__(config, head, layers)
        self.state_size = head.continuous


class _ParameterNoise(Exploration):
    """Acts greedily with shaken weights (Plappert et al., 2018)."""

    usual_scale = Schedule(start=0.2)
    std: Tensor
    noise: Tensor
    age: Tensor

    def __init__(self, config: ExplorationConfig, head: ActionHead, layers: nn.Module) -> None:
        super().__init__(config, head, layers)
        if config.per_worker:
            raise UsageError("Parameter noise is drawn once for all workers: unset per_worker.")
        self.register_buffer("std", torch.tensor(_FIRST_WEIGHT_NOISE))
        size = sum(weight.numel() for weight in layers.parameters())
        self.register_buffer("noise", torch.randn(size) * self.std)
        self.register_buffer("age", torch.tensor(0))

    def outputs(self, layers: nn.Module, features: Tensor) -> Tensor:
        weights = dict(layers.named_parameters())
        parts = torch.split(self.noise, [weight.numel() for weight in weights.values()])
        shaken = {
            name: weight + part.view(weight.shape)
            for (name, weight), part in zip(weights.items(), parts, strict=True)
        }
        outputs: Tensor = functional_call(layers, shaken, features)
        return outputs

    def forward(self, distribution: Any, scale: Tensor, state: Tensor | None) -> Explored:
        actions = distribution.mode()
        return Explored(actions, torch.zeros_like(actions))

    def review(self, steps: int, distance: Callable[[], float]) -> None:
        self.age += steps
        if self.age >= self.config.resample_every:
            self.std *= _WEIGHT_NOISE_STEP if distance() < self.scale else 1 / _WEIGHT_NOISE_STEP
            self.noise.normal_().mul_(self.std)
            self.age.zero_()

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"weight_noise": self.std.item()}


_KINDS: dict[str, type[Exploration]] = {
    "sampling": Exploration,
    "random": _Random,
    "greedy": _Greedy,
    "epsilon_greedy": _EpsilonGreedy,
    "soft_q": _SoftQ,
    "gaussian": _GaussianNoise,
    "ornstein_uhlenbeck": _OrnsteinUhlenbeck,
    "parameter_noise": _ParameterNoise,
}


def make_exploration(config: ExplorationConfig, head: ActionHead, layers: nn.Module) -> Exploration:
    """Return the exploration that a config names, for a policy's head and dense layers.

    Raises:
        rollick.envs.UsageError: If there is none of that name, or it cannot work on these actions.
    """
    name = config.type or "sampling"
    if not isinstance(name, str) or ":" in name:
        kind = load_class(name, Exploration, "exploration.type")
    elif (kind := _KINDS.get(name)) is None:
        raise UsageError(
            f"Unknown exploration '{name}'.{did_you_mean(name, _KINDS)} "
            f"The choices are: {', '.join(_KINDS)}."
        )
    space = head.layout.space
    if issubclass(kind, _EpsilonGreedy | _SoftQ) and not head.branches:
        raise UsageError(f"The exploration {name} needs discrete actions, not {space}.")
    if issubclass(kind, _GaussianNoise) and not head.continuous:
        raise UsageError(f"The exploration {name} needs continuous actions, not {space}.")
    if kind in (Exploration, _Random, _Greedy) and (config.scale or config.per_worker):
        raise UsageError(f"The exploration {name} takes neither scale nor per_worker.")
    exploration: Exploration = kind(config, head, layers)
    return exploration
