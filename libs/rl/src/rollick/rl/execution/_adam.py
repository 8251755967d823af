"""Adam over one flat vector, so that a step is a dozen operators whatever the model."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

_BETA1, _BETA2 = 0.9, 0.999


class Adam(nn.Module):
    """The Adam optimiser, with the gradient's norm clipped first.

    The parameters become views of one vector. All state is in tensors, so a step can be captured.

    Args:
        parameters: What to optimise. Those that need no gradient are left alone.
        max_grad_norm: The largest norm of the whole gradient, or ``None`` for no limit.
        epsilon: Added to the root of the second moment.

    Attributes:
        weights: The vector.
    """

    steps: Tensor
    first_moment: Tensor
    second_moment: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        *,
        max_grad_norm: float | None = None,
        epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        self._max_grad_norm, self._epsilon = max_grad_norm, epsilon
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = flatten_parameters(self._trained)
        self.register_buffer("steps", self.weights.new_zeros((), dtype=torch.float64))
        self.register_buffer("first_moment", torch.zeros_like(self.weights))
        self.register_buffer("second_moment", torch.zeros_like(self.weights))

    def adopt_parameters(self) -> bool:
        """Bring into the vector each parameter that lies elsewhere, and tell whether any did.

        Assigning to ``parameter.data`` is what moves one out.
        """
        return _move_into(self.weights, self._trained)

    def gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of ``loss`` as one vector."""
        found = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        return torch.cat([part.flatten() for part in found])

    @torch.no_grad()
    def step(self, gradient: Tensor, learning_rate: Tensor | float) -> Tensor:
        """Take one step against ``gradient``, and return its norm before clipping."""
        squares = gradient * gradient
        norm = squares.sum().sqrt()
        limit = self._max_grad_norm
        shrink = 1.0 if limit is None else (limit / (norm + 1e-6)).clamp(max=1.0)

        # Scalars are multiplied together first, to touch the long vectors as little as can be.
        self.steps += 1
        self.first_moment.mul_(_BETA1).add_(gradient * (shrink * (1 - _BETA1)))
        self.second_moment.mul_(_BETA2).add_(squares * (shrink * shrink * (1 - _BETA2)))
        first_bias = (1 - _BETA1**self.steps).float()
        root_second_bias = (1 - _BETA2**self.steps).float().sqrt()
        spread = self.second_moment.sqrt() + self._epsilon * root_second_bias
        step_size = learning_rate * root_second_bias / first_bias
        self.weights -= self.first_moment / spread * step_size
        return norm


def flatten_parameters(parameters: Sequence[nn.Parameter]) -> Tensor:
    """Make the parameters views of one new vector, and return it."""
    vector = torch.cat([parameter.detach().flatten() for parameter in parameters])
    _move_into(vector, parameters)
    return vector


def _move_into(vector: Tensor, parameters: Sequence[nn.Parameter]) -> bool:
    moved, start = False, 0
    for parameter in parameters:
        if parameter.data_ptr() != vector.data_ptr() + start * vector.itemsize:
            part = vector[start : start + parameter.numel()].view(parameter.shape)
            parameter.data, moved = part.copy_(parameter.detach()), True
        start += parameter.numel()
    return moved
