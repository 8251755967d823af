"""The stand-in's ``RpcCommunicator``: Unity's side of the protocol, without I/O."""

from typing import Any

import numpy as np

from rollick.envs.unity._encoding import Encoder
from rollick.envs.unity._messages import OK, RESET, ActionColumns, Envelope
from rollick.envs.unity._specs import ActionSpec, ActionTuple
from rollick.envs.unity.player._academy import Academy
from rollick.envs.unity.player._channels import Channels
from rollick.envs.unity.player._game import Game


class Communicator:
    """Turns what games have queued into requests, and responses into their actions."""

    def __init__(self, academy: Academy, channels: Channels, package_version: str) -> None:
        self._academy, self._channels, self._package = academy, channels, package_version
        self._encoders: dict[str, Encoder] = {}
        self._teams = {game: np.unique(game.teams).tolist() for game in academy.games}
        # For each behaviour, each game that waits and which of its deciding agents do.
        self._waiting: dict[str, list[tuple[Game, Any, int]]] = {}

    def request(self) -> bytes:
        """Run the games on to their next records, and return the message that holds them."""
        self._academy.advance()
        message = Envelope()
        message.header.status = OK
        output = message.unity_output
        # A behaviour that has been seen keeps its key, with an empty list.
        lists: dict[str, list[bytes]] = {name: [] for name in self._encoders}
        for game, teams in self._teams.items():
            for rows, records, has_mask in game._queue:
                for team in teams:
                    chosen = slice(None) if len(teams) == 1 else game.teams[rows] == team
                    part = records if len(teams) == 1 else records[chosen]
                    if not len(part):
                        continue
                    name = f"{game.name}?team={team}"
                    if name not in self._encoders:
                        self._encoders[name], lists[name] = (
                            Encoder(name, game.spec, self._package),
                            [],
                        )
                        declared = output.rl_initialization_output.brain_parameters
                        declared.append(self._encoders[name].brain)
                    sent = None if has_mask is None else np.array(has_mask)[chosen].tolist()
                    lists[name].append(self._encoders[name].encode(part, sent))
                    if not part.done[0]:
                        self._waiting.setdefault(name, []).append((game, chosen, len(part)))
            game._queue.clear()
        for name, parts in lists.items():
            output.rl_output.agent_infos[name] = b"".join(parts)
        output.rl_output.side_channel = self._channels.generate_side_channel_messages()
        return message.SerializeToString()  # type: ignore[no-any-return]

    def apply(self, unity_input: Any) -> None:
        """Take in the side channels, then the command, then the actions, and finish the tick."""
        if not unity_input.HasField("rl_input"):
            # Unity keeps its old list of waiting agents, which spoils every later step.
            raise RuntimeError("The trainer's response has no rl_input.")
        step, waiting, self._waiting = unity_input.rl_input, self._waiting, {}
        if data := step.side_channel:
            self._channels.process_side_channel_message(data)
        actions: dict[Game, ActionTuple] = {}
        if step.command == RESET:
            self._academy.reset()
            waiting = {}
        for name in step.agent_actions:
            if name not in self._encoders:
                raise KeyError(f"The trainer sent actions for the unknown behaviour {name}.")
            if name in waiting and (data := step.agent_actions[name]):
                self._deal(name, data, waiting[name], actions)
        self._academy.act(actions)

    def _deal(
        self,
        name: str,
        data: bytes,
        waiting: list[tuple[Game, Any, int]],
        to: dict[Game, ActionTuple],
    ) -> None:
        """Give the i-th action to the i-th agent that asked. Any more are ignored."""
        spec, start = waiting[0][0].spec.action_spec, 0
        continuous, discrete = _decode(data, spec, self._encoders[name].is_old)
        if min(len(one) for one in (continuous, discrete) if one.shape[1]) < sum(
            w[2] for w in waiting
        ):
            raise IndexError(f"The trainer sent too few actions for {name}.")
        for game, chosen, count in waiting:
            if game not in to:
                to[game] = spec.empty_action(len(self._academy.deciding[game]))
            if spec.continuous_size:
                to[game].continuous[chosen] = continuous[start : start + count]
            if spec.discrete_size:
                to[game].discrete[chosen] = discrete[start : start + count]
            start += count


def _decode(data: bytes, spec: ActionSpec, is_old: bool) -> tuple[Any, Any]:
    columns = ActionColumns.FromString(data).value
    floats = columns.vector_actions_deprecated[:] if is_old else columns.continuous_actions[:]
    width = spec.continuous_size + is_old * spec.discrete_size
    if set(map(len, floats)) - {4 * width}:
        raise ValueError(f"The trainer sent an action that does not fit the spec ({spec}).")
    table = np.frombuffer(b"".join(floats), "<f4").reshape(len(floats), width)
    if is_old or not spec.discrete_size:
        return table[:, : spec.continuous_size], table[:, spec.continuous_size :]
    return table, np.array(columns.discrete_actions[:], np.int32).reshape(-1, spec.discrete_size)
