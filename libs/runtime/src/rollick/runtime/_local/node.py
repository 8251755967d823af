"""One process's objects: their values, their accounts, and the messages about them."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeAlias
from weakref import WeakSet

from rollick.runtime._link import Link, Message
from rollick.runtime._local import messages, packing
from rollick.runtime._local.handles import Handle
from rollick.runtime._local.ids import HUB, NEXT_RESULT, NEXT_TASK, OWNER_MASK
from rollick.runtime._local.ledger import Ledger
from rollick.runtime._local.loop import Loop
from rollick.runtime._local.packing import Payload, ids_in, is_plain, pack_error
from rollick.runtime._local.store import Block, Store
from rollick.runtime.exceptions import ObjectFreedError, OwnerDiedError, RayError

Ids: TypeAlias = Sequence[int]
Handler: TypeAlias = Callable[[Message, Ids], None]

_FREED = pack_error(ObjectFreedError("The object has been freed."))
_LOST = pack_error(OwnerDiedError("The object is lost: the process that created its ref has died."))


class Node:
    """The state that driver and workers have alike. Unless a method says so, hold the lock.

    Attributes:
        values: The payloads that are known here, by id.
        to_hub: Sends a message, with the ids that it carries, to the hub.
        handlers: What to do with each kind of message.
        questions: The functions that other nodes may :meth:`ask` to call, by name.
        on_unused: What to call when one of these ids of ours has no more uses anywhere.
        futures: Those that have been handed out, to fail when the runtime stops.
        watchers: Called with each id whose value arrives.
    """

    to_hub: Handler

    def __init__(self, number: int, session: int, store: Store) -> None:
        self.number, self.session, self.store = number, session, store
        self.loop, self.ledger = Loop(), Ledger(number)
        self.loop.on_dropped = self._release_dropped
        self.values: dict[int, Payload] = {}
        self.on_unused: dict[int, Callable[[int], None]] = {}
        self.watchers: list[Callable[[int], None]] = []
        self.futures: WeakSet[Any] = WeakSet()
        self.questions: dict[str, Callable[..., Any]] = {}
        self.handlers: dict[int, Handler] = {
            messages.DONE: self._on_done,
            messages.VALUE: lambda message, _: self.settle(*message[1:]),
            messages.FETCH: self._on_fetch,
            messages.FREE: lambda message, _: self.free(message[1]),
            messages.LEDGER: self._on_ledger,
            messages.DIED: self._on_died,
            messages.ASK: self._on_ask,
            messages.ANSWER: self._on_answer,
        }
        self.new_id = count(NEXT_TASK + number, NEXT_TASK).__next__
        self._callbacks: dict[int, list[Callable[[int], None]]] = {}
        self._fetching: set[int] = set()
        self._answers: dict[int, tuple[Any, list[Handle]] | None] = {}

    def create(self, object_id: int) -> Handle:
        """Return the first handle to a new id."""
        self.ledger.create(object_id)
        return Handle(object_id, self)

    def hold(self, object_id: int) -> Handle:
        """Return another handle to an id. This takes the lock itself."""
        with self.loop:
            return self.hold_all((object_id,))[0]

    def hold_all(self, ids: Ids) -> list[Handle]:
        """Return another handle to each id."""
        self.ledger.acquire(ids)
        self._obey_ledger()
        return [Handle(object_id, self) for object_id in ids]

    def settle(self, object_id: int, payload: Payload) -> None:
        """Give an id its value, unless it has one or nobody wants it."""
        if object_id in self.values or object_id not in self.ledger.uses:
            return
        self.values[object_id] = payload
        if type(payload) is tuple and payload[2]:
            self.ledger.nest(object_id, payload[2])
        for watcher in self.watchers:
            watcher(object_id)
        if self._callbacks:
            self.loop.chores += [(one, object_id) for one in self._callbacks.pop(object_id, ())]

    def fetch(self, object_id: int) -> None:
        """Ask for a value that is not here, if it is someone else's."""
        owner = object_id & OWNER_MASK
        if owner != self.number and object_id not in self._fetching:
            self._fetching.add(object_id)
            self.send(owner, (messages.FETCH, object_id, self.number))

    def when_ready(self, object_id: int, callback: Callable[[int], None]) -> None:
        """Call ``callback`` with the id, as a chore, once it has a value."""
        if object_id in self.values:
            self.loop.chores.append((callback, object_id))
        else:
            self._callbacks.setdefault(object_id, []).append(callback)
            self.fetch(object_id)

    def free(self, object_id: int) -> None:
        """Drop a value here, at its owner, and wherever the owner has sent it."""
        if object_id not in self.ledger.uses or self.values.get(object_id) is _FREED:
            return
        self.values.pop(object_id, None)
        self.settle(object_id, _FREED)
        self.ledger.nest(object_id, ())
        for node in {object_id & OWNER_MASK, *self.ledger.borrowers(object_id)} - {self.number}:
            self.send(node, (messages.FREE, object_id))
        self._obey_ledger()

    def pack(self, value: Any) -> tuple[Payload, Sequence[Handle]]:
        """Return a value's payload, with the handles that it needs. Do not hold the lock."""
        return (value, ()) if is_plain(value) else packing.pack(value, self.store, self._allocate)

    def unpack(self, payload: Payload) -> Any:
        """Return a payload's value, or raise its exception. Do not hold the lock."""
        return packing.unpack(payload, self.store, self.hold) if type(payload) is tuple else payload

    def ask(self, node: int, name: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Call one of a node's :attr:`questions`. Do not hold the lock.

        Raises:
            TimeoutError: If no answer comes in time.
        """
        return self._ask(node, name, arguments, timeout)[0]

    def send(self, node: int, message: Message, ids: Ids = ()) -> None:
        """Send a message to any node."""
        self.to_hub((messages.ROUTE, node, message), ids)

    def transmit(self, link: Link, peer: int, message: Message, ids: Ids, now: bool = True) -> None:
        """Put a message on a link, as a loan if it carries ids."""
        if ids:
            message = messages.LOAN, self.ledger.lend(ids, peer), ids, message
        self.loop.send(link, message, now=now)

    def receive(self, peer: int, handle: Handler, message: Message) -> None:
        """Take a message off a link, and keep the ids that it carries while it is handled."""
        if message[0] != messages.LOAN:
            handle(message, ())
            return
        _, loan, ids, message = message
        self.ledger.accept(ids, peer, loan)
        self.loop.dropped += ids
        self._obey_ledger()
        handle(message, ids)

    def handle(self, message: Message, ids: Ids) -> None:
        """Act on a message that is meant for this node."""
        self.handlers[message[0]](message, ids)

    def _ask(
        self, node: int, name: str, arguments: Any, timeout: float | None
    ) -> tuple[Any, list[Handle]]:
        question = self.new_id()
        try:
            with self.loop:
                self._answers[question] = None
                self.send(node, (messages.ASK, self.number, question, name, arguments))
            deadline = None if timeout is None else time.monotonic() + timeout
            self.loop.run_until(partial(self._answers.get, question), deadline)
        finally:
            answer = self._answers.pop(question, None)
        if answer is None:
            raise TimeoutError
        if isinstance(answer[0], Exception):
            raise answer[0]
        return answer

    def _allocate(self, size: int) -> tuple[Block, Handle]:
        block, (handle,) = self._ask(HUB, "allocate", (size,), None)
        return block, handle

    def _on_ask(self, message: Message, _: Ids) -> None:
        # Dropped handles and their chores first: they may free the room that is being asked for.
        self._release_dropped()
        self.loop.chores.append((self._answer, message))

    def _answer(self, message: Message) -> None:
        _, asker, question, name, arguments = message
        try:
            answer = self.questions[name](*arguments)
        except (ValueError, RayError) as error:
            answer = error.with_traceback(None)
        ids = (answer.id,) if type(answer) is Block else ()
        self.send(asker, (messages.ANSWER, question, answer), ids)

    def _on_answer(self, message: Message, ids: Ids) -> None:
        if message[1] in self._answers:
            self._answers[message[1]] = message[2], self.hold_all(ids)

    def _on_done(self, message: Message, _: Ids) -> None:
        object_id = message[1]
        for payload in message[2]:
            self.settle(object_id, payload)
            object_id += NEXT_RESULT

    def _on_fetch(self, message: Message, _: Ids) -> None:
        _, object_id, asker = message
        # Held, so that the value cannot go between its arrival and the chore that sends it.
        (handle,) = self.hold_all((object_id,))
        self.when_ready(object_id, partial(self._send_value, asker, handle))

    def _send_value(self, node: int, handle: Handle, _: int) -> None:
        payload = self.values[handle.id]
        self.send(node, (messages.VALUE, handle.id, payload), ids_in(payload))

    def _on_ledger(self, message: Message, _: Ids) -> None:
        self.ledger.receive(message[1])
        self._obey_ledger()

    def _on_died(self, message: Message, _: Ids) -> None:
        self.ledger.node_died(message[1])
        self._obey_ledger()

    def _release_dropped(self) -> None:
        dropped = self.loop.dropped
        self.ledger.release([dropped.popleft() for _ in range(len(dropped))])
        self._obey_ledger()

    def _obey_ledger(self) -> None:
        ledger = self.ledger
        if ledger.unused:
            unused, ledger.unused = ledger.unused, []
            for object_id in unused:
                self.values.pop(object_id, None)
                self._fetching.discard(object_id)
                if object_id in self.on_unused:
                    self.loop.chores.append((self.on_unused.pop(object_id), object_id))
        while ledger.lost:
            self.settle(ledger.lost.pop(), _LOST)
        if ledger.outbox:
            outbox, ledger.outbox = ledger.outbox, []
            for node, message in outbox:
                self.send(node, (messages.LEDGER, message))
