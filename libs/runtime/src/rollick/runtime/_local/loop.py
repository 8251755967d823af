"""The event loop, which is run by whichever thread is waiting for something.

Handing a reply from an I/O thread to the caller would cost more than the rest of a call. So a
thread that waits reads the sockets itself, and a background thread steps in only when no caller
has done so for a moment. An idle loop sleeps in one blocking call.
"""

import heapq
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from rollick.runtime._link import Link, Message
from rollick.runtime._local.interrupts import InterruptGuard
from rollick.runtime._platform import READABLE, WRITABLE, make_poller, poll
from rollick.runtime.exceptions import RayError

# How long the sockets may go unread before the background thread takes over.
_HANDOVER_SECONDS = 0.002

# A caller that has waited this many of those must wake the background thread when it returns.
_LOOKS_BEFORE_RESTING = 25

_LONGEST_SLEEP = 86_400.0


class Loop:
    """Sockets, timers and chores under one lock. Enter it with ``with`` to touch a node's state.

    Attributes:
        chores: Calls to make before the lock is next released. Using it instead of calling keeps
            one handler from running inside another.
        dropped: Ids whose handles have been collected. Finalizers can fire anywhere, even inside
            the lock, so they only append here.
        on_dropped: Called, under the lock, to empty ``dropped``.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._guard = InterruptGuard(self._lock._is_owned)  # type: ignore[attr-defined]
        self.chores: deque[tuple[Callable[[Any], None], Any]] = deque()
        self.dropped: deque[int] = deque()
        self.on_dropped: Callable[[], None] = self.dropped.clear
        self.is_polling = False
        self._changed, self._waiters = threading.Condition(self._lock), 0
        self._links: dict[int, Link] = {}
        self._unflushed: set[Link] = set()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_numbers = count()
        self._poller = make_poller()
        self._bell, self._clapper = socket.socketpair()
        self._clapper.setblocking(False)
        self._poller.register(self._bell.fileno(), READABLE)
        self._is_rung = self._is_resting = False
        self._activity = 0
        self._needed = threading.Event()
        self._ended: BaseException | None = None
        self._thread = threading.Thread(target=self._stand_in, name="rollick-runtime", daemon=True)

    def start(self) -> None:
        """Start the background thread."""
        self._thread.start()

    def __enter__(self) -> None:
        if self._ended is not None:
            raise RayError(str(self._ended)) from self._ended.__cause__
        self._guard.install()
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        try:
            if self.chores or self.dropped:
                self._do_chores()
                self.announce_change()
        except Exception as error:
            raise self._fail(error) from error
        finally:
            self._lock.release()
            if self._guard.held:
                self._guard.deliver()

    def add(self, link: Link) -> None:
        """Start reading a link."""
        self._links[link.fd] = link
        self._poller.register(link.fd, READABLE)
        self.wake()

    def remove(self, link: Link) -> None:
        """Deliver what a link still holds, close it, and report that it has closed."""
        if self._links.get(link.fd) is not link:
            return
        del self._links[link.fd]
        self._poller.unregister(link.fd)
        with suppress(EOFError):
            while (messages := link.read()) is not None:
                for message in messages:
                    link.on_message(message)
        link.connection.close()
        link.on_close()
        self.wake()

    def send(self, link: Link, message: Message, *, now: bool = True) -> None:
        """Send a message at once or, if it can wait a moment, together with those that follow."""
        link.queued.append(message)
        if now or len(link.queued) >= 64:
            if not link.flush():
                self._await_room(link)
        elif link not in self._unflushed:
            self._unflushed.add(link)
            self.wake()

    def call_later(self, seconds: float, function: Callable[[], None]) -> None:
        """Call ``function``, under the lock, after a delay."""
        heapq.heappush(
            self._timers, (time.monotonic() + seconds, next(self._timer_numbers), function)
        )
        self.wake()

    def announce_change(self) -> None:
        """Have waiting threads look again, after a change that came through no socket."""
        self._notify()
        self.wake()

    def wake(self) -> None:
        """Make the polling thread, if there is one, look around. This needs no lock."""
        if self.is_polling and not self._is_rung:
            self._is_rung = True
            with suppress(OSError):
                self._clapper.send(b"!")

    def run_until(self, is_done: Callable[[], object], deadline: float | None = None) -> bool:
        """Handle events until a condition holds or ``time.monotonic`` passes a deadline."""
        with self:
            while not is_done():
                if self._ended is not None:
                    raise RayError(str(self._ended)) from self._ended.__cause__
                self._activity += 1
                left = None if deadline is None else deadline - time.monotonic()
                timeout = None if left is None else min(max(left, 0), _LONGEST_SLEEP)
                if not self.is_polling:
                    self._turn(timeout, spin=True)
                elif timeout != 0:
                    self._waiters += 1
                    try:
                        self._wait_for_change(timeout)
                    finally:
                        self._waiters -= 1
                if timeout == 0:
                    return bool(is_done())
            return True

    def close(self, reason: str) -> None:
        """Stop for good. Whoever waits, now or later, gets an error that gives ``reason``."""
        with self._lock:
            self._end(RayError(reason))
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        self.abandon(reason)
        self._guard.uninstall()

    def abandon(self, reason: str) -> None:
        """Close the sockets and touch nothing else, as a forked child must."""
        self._ended, self.is_polling = self._ended or RayError(reason), False
        for connection in (
            self._bell,
            self._clapper,
            *(one.connection for one in self._links.values()),
        ):
            connection.close()

    def _wait_for_change(self, timeout: float | None) -> None:
        if not self._guard.held:
            self._changed.wait(timeout)
            return
        self._lock.release()
        try:
            self._guard.deliver()
        finally:
            self._lock.acquire()

    def _end(self, reason: BaseException) -> None:
        self._ended = self._ended or reason
        self._notify()
        self._needed.set()
        self.wake()

    def _stand_in(self) -> None:
        seen, looks = -1, 0
        while self._ended is None:
            looks = looks + 1 if seen == self._activity else 0
            if not looks or (self.is_polling and looks < _LOOKS_BEFORE_RESTING):
                seen = self._activity
                time.sleep(_HANDOVER_SECONDS)
                continue
            with self._lock:
                if self._ended is None and not self.is_polling:
                    with suppress(RayError):
                        self._turn(None, spin=False)
                    continue
                self._is_resting = self._ended is None
            self._needed.wait()
            self._needed.clear()
            seen = -1

    def _turn(self, timeout: float | None, *, spin: bool) -> None:
        """Wait once for events, without the lock, and handle them."""
        if self.chores or self.dropped:
            self._do_chores()
            timeout = 0
        while self._unflushed:
            if (link := self._unflushed.pop()).queued and not link.flush():
                self._await_room(link)
        if self._timers:
            due = max(self._timers[0][0] - time.monotonic(), 0)
            timeout = due if timeout is None else min(timeout, due)
        try:
            self.is_polling = True
            self._lock.release()
            if self._guard.held:
                self._guard.deliver()
            events = poll(self._poller, 0 if self.dropped else timeout, spin=spin)
        finally:
            try:
                self._lock.acquire()
            except KeyboardInterrupt:  # It came while another thread had the lock.
                self._lock.acquire()
                raise
            finally:
                self.is_polling = False
                if self._waiters:
                    self._changed.notify_all()
                if self._is_resting:
                    self._is_resting = False
                    self._needed.set()
        if self._ended is None:
            self._handle(events)

    def _handle(self, events: Any) -> None:
        try:
            for fd, flags in events:
                if (link := self._links.get(fd)) is not None:
                    self._serve(link, flags)
                elif fd == self._bell.fileno():
                    self._bell.recv(4096)
                    self._is_rung = False
            while self._timers and self._timers[0][0] <= time.monotonic():
                heapq.heappop(self._timers)[2]()
            if self.chores or self.dropped:
                self._do_chores()
        except Exception as error:
            raise self._fail(error) from error

    def _fail(self, error: Exception) -> RayError:
        """End the loop after a fault of ours: waiting on a half-changed state might never end."""
        failure = RayError(f"The runtime has failed: {error!r}")
        failure.__cause__ = error
        self._end(failure)
        return failure

    def _serve(self, link: Link, flags: int) -> None:
        if flags & WRITABLE and link.flush():
            self._poller.register(link.fd, READABLE)
        if flags != WRITABLE:
            try:
                messages = link.read()
            except EOFError:
                self.remove(link)
                return
            for message in messages or ():
                link.on_message(message)

    def _await_room(self, link: Link) -> None:
        self._poller.register(link.fd, READABLE | WRITABLE)
        self.wake()

    def _do_chores(self) -> None:
        chores = self.chores
        while chores or self.dropped:
            while chores:
                function, argument = chores.popleft()
                function(argument)
            if self.dropped:
                self.on_dropped()

    def _notify(self) -> None:
        if self._waiters:
            self._changed.notify_all()
