"""One player: its server, its process and its session, and every way for them to fail."""

import logging
import time
from collections.abc import Mapping

import psutil

from rollick.envs.unity._direct import new_switchboard
from rollick.envs.unity._errors import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityCrashException,
    UnityException,
    UnityTimeOutException,
    UnityVersionException,
)
from rollick.envs.unity._launch import Launch, Running
from rollick.envs.unity._ports import find_addresses, in_use
from rollick.envs.unity._records import Records
from rollick.envs.unity._session import Session
from rollick.envs.unity._specs import ActionTuple
from rollick.envs.unity._switchboard import Line

_log = logging.getLogger(__name__)
# How often a wait looks up, for deaths and time limits.
_GLANCE_SECONDS = 0.05
_QUIT_SECONDS = 10


class Link:
    """A player, which is started here unless it is the Editor.

    Attributes:
        is_waiting: Whether the player is waiting for our answer.
    """

    def __init__(
        self, line: Line, port: int, session: Session, launch: Launch | None, timeout: float
    ) -> None:
        self.session, self.port, self._line, self._timeout = session, port, line, timeout
        self.is_waiting = self.is_closed = False
        self._name = launch.executable.name if launch else "The Editor"
        self._running = Running(launch, port) if launch else None
        if not launch:
            _log.warning("Listening on port %d. Press Play in the Unity Editor.", port)
        self._silent_since = time.monotonic()

    def handle(self, request: bytes | None) -> dict[str, Records]:
        """Return a request's records, or raise for ``None``. If it cannot go on, it is closed."""
        if request is None:
            raise self._failure()
        self.is_waiting = True
        try:
            records = self.session.receive(request)
        except UnityCommunicatorStoppedException:
            self.close()
            raise
        except (UnityCommunicationException, UnityVersionException):
            self.close(patient=False)
            raise
        if self.session.requests == 1:
            self._answer(self.session.welcome())
        return records

    def reset(self) -> None:
        """Answer by restarting every agent."""
        self._answer(self.session.reset())

    def step(self, actions: Mapping[str, ActionTuple]) -> None:
        """Answer with actions."""
        self._answer(self.session.step(actions))

    def seems_lost(self, now: float) -> bool:
        """Tell whether it is dead or overdue. Its request may yet be waiting to be read."""
        silence = now - self._silent_since
        if self.is_waiting or self.is_closed or silence < _GLANCE_SECONDS:
            return False
        return silence > self._timeout or self._has_died()

    def hang_up(self) -> None:
        """Tell the player to quit, and free the port."""
        if not self.is_closed:
            self.is_closed = True
            self._line.close()

    def close(self, *, patient: bool = True) -> None:
        """Hang up, and see that the player is gone."""
        try:
            self.hang_up()
        finally:
            if self._running:
                # Until the first reset, a player that is told to quit plays on by itself.
                will_quit = patient and self.session.requests - self.is_waiting >= 2
                self._running.stop(min(self._timeout, _QUIT_SECONDS) if will_quit else 0)
                self._running.discard_output()

    def _answer(self, response: bytes) -> None:
        self.is_waiting, self._silent_since = False, time.monotonic()
        self._line.answer(response)

    def _has_died(self) -> bool:
        if self._running:
            return self._running.process.poll() is not None
        # gRPC does not report a client that hangs up between calls.
        return self.session.requests > 0 and not any(
            one.status == psutil.CONN_ESTABLISHED and one.laddr and one.laddr.port == self.port
            for one in psutil.Process().net_connections("tcp")
        )

    def _failure(self) -> UnityException:
        running, has_connected, has_died = self._running, self.session.requests, self._has_died()
        status, log = (running.stop(0), f"\n{running.log_tail()}") if running else (0, "")
        self.close(patient=False)
        if has_died and not running:
            return UnityCrashException(
                "The Editor dropped the connection. See its console, or Editor.log if it crashed."
            )
        if has_died:
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            if not has_connected:
                how += " before it connected. On a machine without a display, set no_graphics"
            return UnityCrashException(f"{self._name} {how}.{log}")
        if has_connected:
            problem = "has not answered"
            advice = "Check that it is not paused or stuck, and that its agents request decisions"
        else:
            problem = f"has not connected to port {self.port}"
            advice = "Check that its first scene has an agent whose Behavior Type is Default"
            if not running:
                advice += ", and press Play only after Python is listening"
                advice += ". Behind a proxy, start the Editor with no_proxy=localhost"
        return UnityTimeOutException(
            f"{self._name} {problem} in {self._timeout:g} seconds. {advice}. "
            f"If it is just slow, raise timeout_wait.{log}"
        )


class Links:
    """The players of one environment.

    Args:
        host: The address to listen on, or ``None`` for loopback.
        timeout: The seconds that a player may take over anything.
    """

    def __init__(self, host: str | None, timeout: float) -> None:
        self._board, self._host, self._timeout = new_switchboard(), host, timeout
        self._by_line: dict[Line, Link] = {}
        self._next_glance = 0.0

    def open(self, port: int, session: Session, launch: Launch | None) -> Link:
        """Listen on a port, 0 for any, and then start the player, which calls only once."""
        addresses, chosen = find_addresses(self._host, port)
        if (line := self._board.listen(addresses)) is None:
            raise in_use(chosen)
        try:
            link = Link(line, chosen, session, launch, self._timeout)
        except BaseException:
            line.close()
            raise
        self._by_line = {key: one for key, one in self._by_line.items() if not one.is_closed}
        self._by_line[line] = link
        return link

    def next_event(self, *, wait: bool = True) -> tuple[Link, bytes | None] | None:
        """Return a link with its request, or with ``None`` if it is lost."""
        while True:
            lost = None
            if (now := time.monotonic()) >= self._next_glance:
                lost = next((one for one in self._by_line.values() if one.seems_lost(now)), None)
                self._next_glance = now if lost else now + _GLANCE_SECONDS
            if call := self._board.receive(_GLANCE_SECONDS if wait or lost else 0):
                if (link := self._by_line.get(call[0])) and not link.is_closed:
                    return link, call[1]
            elif lost:
                return lost, None
            elif not wait:
                return None

    def close(self) -> None:
        """Close every link, letting the players quit side by side."""
        for link in self._by_line.values():
            link.hang_up()
        for link in self._by_line.values():
            link.close()
