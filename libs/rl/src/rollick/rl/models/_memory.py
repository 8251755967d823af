"""Recurrent layers that work on rows, so that a loss need not know about sequences."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rollick.rl.models._distributions import side_by_side


class Recall(NamedTuple):
    """What a network remembers as it reads a batch of rows.

    The rows are windows of ``length`` consecutive steps, end to end. Memory starts from ``states``
    at each window's first row, and flows on from there.

    Attributes:
        states: The memory before each row, ``(rows, size)``. ``None`` stands for zeros.
        length: The rows in a window.
        restarts: 1 at further rows that do not follow from the one before, and so take their
            memory from ``states`` as well. Elsewhere 0.
    """

    states: Tensor | None = None
    length: int = 1
    restarts: Tensor | None = None


class Memory(nn.Module):
    """A stack of LSTM or GRU layers, whose whole state is one vector.

    Attributes:
        size: The length of that vector. An LSTM layer's part is its output and then its cell.
    """

    def __init__(self, kind: str, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        cell = _LSTM if kind == "lstm" else _GRU
        self.cells: Any = nn.ModuleList(cell(width if n else inputs, width) for n in range(depth))
        self._width, self._parts = width, cell.parts
        self.size = depth * cell.parts * width

    def forward(self, features: Tensor, recall: Recall) -> tuple[Tensor, Tensor]:
        """Return the output at each row, and the state after each window."""
        length = recall.length
        states = recall.states
        if states is None:
            states = features.new_zeros(len(features), self.size)
        stored, finals = states.chunk(self.size // self._width, 1), []
        restarts = None if recall.restarts is None else recall.restarts.unsqueeze(1)
        keeps = None if restarts is None else _by_step(1 - restarts, length)
        for layer, cell in enumerate(self.cells):
            own = stored[layer * self._parts : (layer + 1) * self._parts]
            state = [_by_step(part, length)[0] for part in own]
            fresh = [] if restarts is None else [_by_step(part * restarts, length) for part in own]
            outputs = []
            # The input's share of the gates needs no loop.
            for step, pushed in enumerate(_by_step(cell.from_input(features), length)):
                if step and keeps is not None:
                    pairs = zip(state, fresh, strict=True)
                    state = [old * keeps[step] + new[step] for old, new in pairs]
                state = cell(pushed, *state)
                outputs.append(state[0])
            features = side_by_side(outputs).view(-1, self._width)
            finals += state
        return features, side_by_side(finals)


def _by_step(rows: Tensor, length: int) -> tuple[Tensor, ...]:
    return (rows,) if length == 1 else rows.reshape(-1, length, rows.shape[1]).unbind(1)


class _LSTM(nn.Module):
    parts = 2
    scale: Tensor
    shift: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 4 * width)
        self.from_state = nn.Linear(width, 4 * width, bias=False)
        # A sigmoid is a scaled tanh, so one tanh serves all four gates.
        scale = torch.tensor([0.5, 0.5, 1, 0.5]).repeat_interleave(width)
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", 1 - scale, persistent=False)
        with torch.no_grad():
            self.from_input.bias[width : 2 * width] += 1  # Start by remembering.

    def forward(self, pushed: Tensor, output: Tensor, cell: Tensor) -> list[Tensor]:
        gates = torch.addmm(pushed, output, self.from_state.weight.t())
        write, keep, new, show = ((gates * self.scale).tanh() * self.scale + self.shift).chunk(4, 1)
        cell = keep * cell + write * new
        return [show * cell.tanh(), cell]


class _GRU(nn.Module):
    parts = 1

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.from_input, self.from_state = nn.Linear(inputs, 3 * width), nn.Linear(width, 3 * width)
        self._sizes = [2 * width, width]

    def forward(self, pushed: Any, output: Tensor) -> list[Tensor]:
        gates, new = pushed.split(self._sizes, 1)
        recalled_gates, recalled = self.from_state(output).split(self._sizes, 1)
        reset, keep = (((gates + recalled_gates) * 0.5).tanh() * 0.5 + 0.5).chunk(2, 1)
        new = (new + reset * recalled).tanh()
        return [new + keep * (output - new)]
