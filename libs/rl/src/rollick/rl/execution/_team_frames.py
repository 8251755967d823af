"""Team steps as the transitions of one large agent, so that a replay buffer can hold them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollick.envs import UsageError
from rollick.rl.batch import SampleBatch
from rollick.rl.execution._teams import TeamSteps, WaitingRoom
from rollick.rl.policy import Policy

_NOBODY = -1


class TeamFrames:
    """Joins the rows of each team step into one. An agent keeps one slot for its episode.

    A team's episode lasts while any member carries on. A step waits for the one after it, which may
    have newcomers, so the result does not depend on where rollouts are cut.

    Args:
        policy: Whose rows.
        slots: The largest team.
        world: The type and shape of the global state, if there is one.

    Attributes:
        dtype: A team's observation: each slot's ``obs``, whether it is ``present``, whether its
            agent is ``new``, and any ``world``.
    """

    def __init__(
        self, policy: Policy, slots: int, world: tuple[np.dtype[Any], tuple[int, ...]] | None = None
    ) -> None:
        self._slots, self._waiting = slots, WaitingRoom()
        fields: list[Any] = [("obs", policy.obs_dtype, (slots, *policy.encoder.layout.shape))]
        fields += [(name, np.bool_, (slots,)) for name in ("present", "new")]
        self.dtype = np.dtype(fields + ([("world", *world)] if world else []), align=True)

    def __call__(self, batch: SampleBatch) -> SampleBatch:
        """Return a rollout of teams, with its members' actions, masks and states side by side.

        Raises:
            rollick.envs.UsageError: If a team is too large, or its members take turns.
        """
        unknown = np.full(len(batch), _NOBODY)
        batch = self._waiting.whole_steps(batch.replace(slots=unknown, team_t=unknown + 1))
        if not len(batch):
            return batch
        steps, ends, groups = TeamSteps(batch), batch.trajectory_ends(), batch["groups"]
        stays = ~ends & (np.roll(groups, -1) == groups)
        self._check(steps, stays)
        slots = self._seat(batch, steps, stays)
        goes_on = steps.sum(stays) > 0
        opens = ~np.roll(goes_on, 1)
        origins = np.flatnonzero(opens)[opens.cumsum() - 1]
        t = batch["team_t"][steps.firsts][origins] + np.arange(len(steps)) - origins
        is_cut = steps.sum(ends & ~batch["terminated"] & ~batch["truncated"]) > 0
        waits = is_cut & ~goes_on
        self._waiting.hold(batch.replace(slots=slots, team_t=t[steps.of]).take(waits[steps.of]))

        terminated = steps.sum(~batch["terminated"]) == 0
        columns = self._joined(batch, steps, slots, terminated)
        for name in columns.keys() & ("obs", "masks"):
            columns[f"next_{name}"][goes_on] = columns[name][np.roll(goes_on, 1)]
        return SampleBatch(
            **columns,
            rewards=steps.rewards(batch),
            terminated=terminated,
            truncated=~terminated & ~goes_on,
            agents=groups[steps.firsts],
            t=t,
        ).take(~waits)

    def _check(self, steps: TeamSteps, stays: NDArray[np.bool_]) -> None:
        if (size := steps.sizes.max()) > self._slots:
            raise UsageError(
                f"A group has {size} agents, but there is room for {self._slots}. "
                "Raise max_team_size."
            )
        if (np.roll(steps.of, -1) != steps.of + 1)[stays].any():
            raise UsageError(
                "A team's value is mixed from actions that are taken together, but these agents "
                "take turns. Use dqn or mappo."
            )

    def _seat(self, batch: SampleBatch, steps: TeamSteps, stays: NDArray[Any]) -> NDArray[Any]:
        """Return each row's slot."""
        opens = ~np.roll(stays, 1)
        pieces, slots = opens.cumsum() - 1, batch["slots"][opens]
        joins = opens & (batch["slots"] == _NOBODY)
        joining = steps.sum(joins)
        together = joins & (joining == steps.sizes)[steps.of]
        slots[pieces[together]] = steps.ranks[together]
        for step in np.flatnonzero((joining > 0) & (joining < steps.sizes)).tolist():
            members = pieces[steps.members(step)]
            late = members[slots[members] == _NOBODY]
            slots[late] = np.setdiff1d(np.arange(self._slots), slots[members])[: len(late)]
        return np.asarray(slots[pieces])

    def _joined(
        self, batch: SampleBatch, steps: TeamSteps, slots: NDArray[Any], terminated: NDArray[Any]
    ) -> dict[str, NDArray[Any]]:
        """Return the columns with slots. The next ones are of these same members."""
        cells = steps.of, slots
        columns: dict[str, NDArray[Any]] = {}
        for name, rows in batch.select("actions", "states", "masks", "next_masks").columns.items():
            table = np.full((len(steps), self._slots, rows.shape[1]), "masks" in name, rows.dtype)
            table[cells] = rows
            columns[name] = table.reshape(len(steps), -1)
        for prefix in ("", "next_"):
            frames = columns[f"{prefix}obs"] = np.zeros(len(steps), self.dtype)
            frames["obs"][cells] = batch[f"{prefix}obs"]
            if "world" in (self.dtype.names or ()):
                frames["world"] = batch[f"{prefix}world_states"][steps.firsts]
        columns["obs"]["present"][cells] = True
        columns["obs"]["new"][cells] = batch["t"] == 0
        columns["next_obs"]["present"][cells] = ~batch["terminated"] | terminated[steps.of]
        return columns
