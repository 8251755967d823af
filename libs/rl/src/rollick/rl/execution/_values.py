"""A critic's value estimates for a whole rollout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rollick.rl._arrays import grown
from rollick.rl.batch import SampleBatch
from rollick.rl.capture import bucket_size
from rollick.rl.execution._columns import Inference, Minibatch
from rollick.rl.execution._critics import StateCritic
from rollick.rl.models import Recall
from rollick.rl.policy import Policy


class ValueEstimator:
    """Runs a critic over rollouts, so that acting never has to.

    Args:
        policy: Who acted.
        critic: What to run.
        rows: How many rows to pass at a time.
        capture: Whether the passes are captured. If not, they run in eager PyTorch.
    """

    def __init__(
        self, policy: Policy, critic: StateCritic, *, rows: int, capture: bool = True
    ) -> None:
        self._policy, self._critic = policy, critic
        self._trunk = critic.trunk or policy.network.trunk
        self._options: dict[str, Any] = {"device": policy.device, "capture": capture}
        self._estimate, self._judge = (
            Inference(function, "The critic", rows=rows, **self._options)
            for function in (self._values, self._log_probs)
        )
        self._steppers: dict[int, Inference] = {}
        # By agent id. They need not be saved, since unfinished episodes restart on resuming.
        self._carried = np.zeros((0, self._trunk.memory_size), np.float32)

    def states(self, batch: SampleBatch) -> NDArray[np.float32] | None:
        """Return the critic's memory before each row of a rollout, if it has any.

        Call it once for each rollout, in order: a critic with a trunk of its own carries its memory
        from one to the next.
        """
        if self._critic.trunk is None or not self._trunk.memory_size:
            return batch.columns.get("states")
        lasts = np.flatnonzero(batch.trajectory_ends())
        rows = np.append(0, lasts[:-1] + 1)
        agents = batch["agents"]
        self._carried = grown(self._carried, agents.max() + 1)
        states = np.zeros((len(batch), self._trunk.memory_size), np.float32)
        now = self._carried[agents[rows]] * (batch["t"][rows, None] > 0)
        while len(rows):
            states[rows] = now
            (now,) = self._stepper(len(rows))(obs=batch["obs"][rows], states=now)
            done = rows == lasts
            if done.any():
                # An agent's last piece is the one to keep, and it is the one that did not end.
                cut = done & ~batch["terminated"][rows] & ~batch["truncated"][rows]
                self._carried[agents[rows[cut]]] = now[cut]
                rows, lasts, now = rows[~done], lasts[~done], now[~done]
            rows = rows + 1
        return states

    def __call__(
        self, batch: SampleBatch, states: NDArray[Any] | None = None, *, past_ends: bool = False
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values of a rollout's ``obs`` and ``next_obs``, each ``(rows, signals)``.

        Args:
            batch: The rollout.
            states: What :meth:`states` returned for it.
            past_ends: Whether the final observation after a termination needs a value too.
        """
        # Elsewhere, the next observation is the next row's.
        unseen = np.flatnonzero(batch.trajectory_ends() & (past_ends | ~batch["terminated"]))
        values, *after = self._estimate(obs=batch["obs"], states=states)
        next_values = np.roll(values, -1, axis=0)
        if len(unseen):
            final_states = after[0][unseen] if after else None
            finals = self._estimate(obs=batch["next_obs"][unseen], states=final_states)
            next_values[unseen] = finals[0]
        return values, next_values

    def log_probs(self, batch: SampleBatch) -> NDArray[Any]:
        """Return the log-probability that the policy now gives each of a rollout's actions."""
        return self._judge(**batch.select("obs", "actions", "masks", "states").columns)[0]

    def _stepper(self, rows: int) -> Inference:
        size = max(bucket_size(rows), 8)
        if size not in self._steppers:
            self._steppers[size] = Inference(
                lambda batch: self._values(batch)[1:], "The critic", rows=size, **self._options
            )
        return self._steppers[size]

    def _log_probs(self, batch: Minibatch) -> tuple[Tensor]:
        distribution = self._policy(batch["obs"], batch.get("masks"), Recall(batch.get("states")))
        return (distribution.log_prob(batch["actions"]),)

    def _values(self, batch: Minibatch) -> list[Tensor]:
        inputs = self._policy.encoder(batch["obs"])
        features, state = self._trunk(inputs, Recall(batch.get("states")))
        return [self._critic.dense(features), *([] if state is None else [state])]
