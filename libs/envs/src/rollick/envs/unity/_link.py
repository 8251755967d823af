"""One player: its server, its process and its session, and every way for them to fail."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias

import psutil

from rollick.envs.unity._errors import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityCrashException,
    UnityTimeOutException,
    UnityVersionException,
)
from rollick.envs.unity._launch import Launch, Running
from rollick.envs.unity._records import Records
from rollick.envs.unity._server import Server
from rollick.envs.unity._session import Session
from rollick.envs.unity._specs import ActionTuple

EDITOR_PORT, BASE_PORT = 5004, 5005

_log = logging.getLogger(__name__)
# How often a wait looks up, for time limits, for a lost Editor and for Ctrl-C on Windows.
_GLANCE_SECONDS = 0.1
_QUIT_SECONDS = 10

# A player's request, or None once it has died or been silent for too long.
Event: TypeAlias = tuple["Link", bytes | None]


class Link:
    """Listens for a player, and starts it unless it is the Editor.

    Args:
        session: A new session.
        launch: How to start the player, or ``None`` to wait for one.
        address: As for :class:`Server`.
        timeout: The seconds that the player may take over anything.
        inbox: Where its events go, for :func:`next_event` and then :meth:`handle`.

    Attributes:
        is_waiting: Whether the player is waiting for our answer.
    """

    def __init__(
        self,
        session: Session,
        launch: Launch | None,
        address: tuple[str | None, int],
        timeout: float,
        inbox: SimpleQueue[Event],
    ) -> None:
        self.session, self._timeout = session, timeout
        self.is_waiting = self.is_closed = False
        self._name = launch.executable.name if launch else "The Editor"
        self._server = Server(*address, lambda request: inbox.put((self, request)))
        self.port = self._server.port
        self._running = None
        try:
            if launch:
                self._running = Running(launch, self.port, lambda: inbox.put((self, None)))
            else:
                _log.warning("Listening on port %d. Press Play in the Unity Editor.", self.port)
        except BaseException:
            self._server.close()
            raise
        self._deadline = time.monotonic() + timeout

    @property
    def has_started(self) -> bool:
        """Whether the handshake is behind us, and the first reset has been sent."""
        return self.session.requests - self.is_waiting >= 2

    def handle(self, request: bytes | None) -> dict[str, Records]:
        """Take in an event, and return its records. A player that cannot go on is closed."""
        if request is None:
            raise self._failure()
        self.is_waiting, self._deadline = True, math.inf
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

    def is_overdue(self, now: float) -> bool:
        """Tell whether its time is up."""
        return now > self._deadline

    def has_vanished(self) -> bool:
        """Tell whether the Editor has hung up, which gRPC does not report between calls."""
        if self._running or not self.session.requests:
            return False
        return not any(
            one.status == psutil.CONN_ESTABLISHED and one.laddr and one.laddr.port == self.port
            for one in psutil.Process().net_connections("tcp")
        )

    def hang_up(self) -> None:
        """Tell the player to quit, and free the port."""
        if not self.is_closed:
            self.is_closed, self._deadline = True, math.inf
            self._server.close()

    def close(self, *, patient: bool = True) -> None:
        """Hang up, and see that the player is gone."""
        try:
            self.hang_up()
        finally:
            if self._running:
                # During the handshake, a player that is told to quit plays on by itself.
                will_quit = patient and self.has_started
                self._running.stop(min(self._timeout, _QUIT_SECONDS) if will_quit else 0)
                self._running.discard_output()

    def _answer(self, response: bytes) -> None:
        self.is_waiting, self._deadline = False, time.monotonic() + self._timeout
        self._server.answer(response)

    def _failure(self) -> Exception:
        running, has_connected = self._running, self.session.requests > 0
        has_died = running.process.poll() is not None if running else self.has_vanished()
        status, log = (running.stop(0), f"\n{running.log_tail()}") if running else (None, "")
        self.close(patient=False)
        if has_died and not running:
            return UnityCrashException(
                "The Editor dropped the connection. See its console, or Editor.log if it crashed."
            )
        if has_died:
            when = "" if has_connected else " before it connected"
            advice = "" if has_connected else " On a machine without a display, set no_graphics."
            how = (
                f"was killed by signal {-status}"
                if status and status < 0
                else f"exited with status {status}"
            )
            return UnityCrashException(f"{self._name} {how}{when}.{advice}{log}")
        waited = f"{self._timeout:g} seconds"
        if has_connected:
            return UnityTimeOutException(
                f"{self._name} has not answered for {waited}. Check that it is not paused or stuck, "
                f"and that its agents request decisions. If it is just slow, raise timeout_wait.{log}"
            )
        advice = "Check" if running else "Press Play after Python has started. Check"
        return UnityTimeOutException(
            f"{self._name} did not connect to port {self.port} within {waited}. {advice} that the "
            "scene has an agent whose Behavior Type is Default, and that it needs no input to start. "
            f"If it is just slow, raise timeout_wait.{log}"
        )


def next_event(inbox: SimpleQueue[Event], links: Iterable[Link]) -> Event:
    """Wait for a request from one of the links, or for one of them to fail."""
    while True:
        with suppress(Empty):
            event = inbox.get(timeout=_GLANCE_SECONDS)
            if not event[0].is_closed:
                return event
            continue
        now = time.monotonic()
        for link in links:
            if (link.is_overdue(now) or link.has_vanished()) and inbox.empty():
                return link, None
