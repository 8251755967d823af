"""A call on its way out: arguments packed, dependencies awaited, results named."""

import hashlib
import sys
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import cloudpickle

from rollick.runtime._backend import Args, Definition, Kwargs
from rollick.runtime._link import Message
from rollick.runtime._local import messages
from rollick.runtime._local.handles import Handle
from rollick.runtime._local.ids import NEXT_RESULT, owner_of, task_of
from rollick.runtime._local.node import Ids, Node
from rollick.runtime._local.packing import Payload, dumps, ids_in, is_error, is_plain, pack_error
from rollick.runtime._options import STREAMING, Options
from rollick.runtime._refs import ObjectRefGenerator
from rollick.runtime._signatures import unpicklable
from rollick.runtime.exceptions import ObjectLostError, RayError, TaskCancelledError

CANCELLED = pack_error(TaskCancelledError("The task was cancelled."))

# The tasks that the running call has started, which cancelling it cancels too.
started_tasks: ContextVar[list[int] | None] = ContextVar("started_tasks", default=None)


class Terms(NamedTuple):
    """What the hub must know to schedule a call."""

    label: str
    demand: tuple[tuple[str, int], ...]
    retries: int
    max_calls: int


class ActorToken:
    """An actor, as a handle knows it. Without a ``handle``, it does not keep the actor alive."""

    def __init__(self, actor_id: int, session: int, is_concurrent: bool) -> None:
        self.id, self.session, self.is_concurrent = actor_id, session, is_concurrent
        self.handle: Handle | None = None

    def __eq__(self, other: object) -> bool:
        return type(other) is ActorToken and (self.id, self.session) == (other.id, other.session)

    def __hash__(self) -> int:
        return hash(self.id)


def done_with(run: Message, error: Payload) -> Message:
    """Return the DONE message that fails every result of a RUN message."""
    return messages.DONE, run[1], [error] * max(run[5], 1), messages.FAILED


class Stream(ObjectRefGenerator):
    """The refs that a generator task has yielded and its caller has not taken."""

    def __init__(self, ending: Handle, items: deque[Handle], wait: Any) -> None:
        self._ending, self._items, self._wait = ending, items, wait
        self._has_ended = False

    def completed(self) -> Handle:
        """Return a ref that is ready once the task has ended."""
        return self._ending

    async def _anext(self) -> Handle | None:
        import asyncio

        node: Any = self._ending.node
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def note(object_id: int) -> None:
            if self._items or object_id == self._ending.id:
                loop.call_soon_threadsafe(changed.set)

        with node.loop:
            node.watchers.append(note)
        try:
            while not self._is_ready():
                await changed.wait()
                changed.clear()
        finally:
            with node.loop:
                node.watchers.remove(note)
        # Only now is an item taken, so a cancelled await loses nothing.
        return self._next()

    def _is_ready(self) -> bool:
        node: Any = self._ending.node
        return bool(self._items) or self._ending.id in node.values

    def _next(self) -> Handle | None:
        node: Any = self._ending.node
        self._wait(self._is_ready, None)
        if self._items:
            return self._items.popleft()
        was_ended, self._has_ended = self._has_ended, True
        return self._ending if is_error(node.values[self._ending.id]) and not was_ended else None


class _Waiting:
    """A call whose arguments, or whose actor's earlier calls, are not ready."""

    def __init__(
        self, run: Message, terms: Terms, actor: ActorToken | None, handles: Sequence[Handle]
    ) -> None:
        self.run, self.terms, self.actor, self.handles = run, terms, actor, handles
        self.missing = len(run[4])


class Caller:
    """Turns calls into messages to the hub."""

    def __init__(self, node: Node, wait: Any) -> None:
        self._node, self._wait = node, wait
        self._waiting: dict[int, _Waiting] = {}
        self._lines: dict[int, deque[_Waiting]] = {}
        self._streams: dict[int, deque[Handle]] = {}
        node.handlers[messages.YIELDED] = self._on_yielded
        node.handlers[messages.WITHDRAW] = lambda message, _: self.cancel(*message[1:])

    @property
    def is_idle(self) -> bool:
        """Whether every call has gone to the hub."""
        return not self._waiting

    def export(self, definition: Definition, label: str) -> int:
        """Give the hub a function or class, and return the id under which it has it."""
        node = self._node
        try:
            # Inline and whole, so that the arrays that it captures can be written to.
            data, handles = dumps(definition.code)
        except RayError:
            raise
        except Exception as error:
            problem = f"{label}, or a variable that it uses, cannot be pickled: {error}"
            raise TypeError(problem) from error
        payload = bytes(data), (), [handle.id for handle in handles], False
        # By content, so that a function that tasks pass around is stored once.
        key = int.from_bytes(hashlib.blake2b(data, digest_size=12).digest())
        with node.loop:
            node.to_hub((messages.DEFINE, key, payload, list(sys.path)), payload[2])
        return key

    def pack_arguments(self, args: Args, kwargs: Kwargs, label: str) -> tuple[Any, Any, Any]:
        """Return the arguments' payload, the handles that it needs, and the refs to resolve.

        The payload is a list if the arguments are plain and positional.
        """
        if not kwargs and all(map(is_plain, args)):
            return list(args), (), ()
        positional, named, dependencies = list(args), dict(kwargs), []
        slots: Any
        for slots, keys in ((positional, range(len(args))), (named, kwargs)):
            for key in keys:
                if type(slots[key]) is Handle:
                    dependencies.append((key, own(self._node, slots[key])))
                    slots[key] = None
        if not named and all(map(is_plain, positional)):
            return positional, (), dependencies
        try:
            return *self._node.pack((positional, named)), dependencies
        except RayError:
            raise
        except Exception as error:
            raise unpicklable(label, positional, named) or error from None

    def start(
        self,
        target: int | str,
        packed: tuple[Any, Any, Any],
        options: Options,
        actor: ActorToken | None,
    ) -> Any:
        """Send a call off, now or when its arguments are ready, and return its refs."""
        node, returns = self._node, options.returns
        arguments, handles, dependencies = packed
        terms, retriable = options.prepared or _prepare(options)
        with node.loop:
            task_id = node.new_id()
            refs = node.create(task_id) if returns == 1 else self._results(task_id, returns)
            if (siblings := started_tasks.get()) is not None:
                siblings.append(task_id)
            run = messages.RUN, task_id, target, arguments, dependencies, returns, retriable
            if dependencies or (actor and actor.id in self._lines):
                self._postpone(_Waiting(run, terms, actor, handles))
            else:
                node.to_hub((messages.SUBMIT, run, terms, actor and actor.id), ids_in(arguments))
        return refs

    def cancel(self, object_id: int, force: bool, recursive: bool) -> None:
        """Cancel the task behind an id, wherever it is. Hold the lock."""
        node, task_id = self._node, task_of(object_id)
        if owner_of(task_id) != node.number:
            node.send(owner_of(task_id), (messages.WITHDRAW, task_id, force, recursive))
        elif call := self._waiting.pop(task_id, None):
            node.handle(done_with(call.run, CANCELLED), ())
            self._advance(call)
        else:
            node.to_hub((messages.CANCEL, task_id, force, recursive), ())

    def _results(self, task_id: int, returns: int) -> Any:
        node = self._node
        if returns != STREAMING:
            return [node.create(task_id + index * NEXT_RESULT) for index in range(returns)] or None
        items = self._streams[task_id] = deque()
        node.on_unused[task_id] = self._streams.__delitem__
        return Stream(node.create(task_id), items, self._wait)

    def _on_yielded(self, message: Message, _: Ids) -> None:
        if (items := self._streams.get(message[1])) is not None:
            item = self._node.create(self._node.new_id())
            items.append(item)
            self._node.settle(item.id, message[3])

    def _postpone(self, call: _Waiting) -> None:
        self._waiting[call.run[1]] = call
        if call.actor and not call.actor.is_concurrent:
            self._lines.setdefault(call.actor.id, deque()).append(call)
        for _, handle in call.run[4]:
            self._node.when_ready(handle.id, partial(self._on_dependency, call))

    def _on_dependency(self, call: _Waiting, _: int) -> None:
        call.missing -= 1
        if not call.missing:
            self._advance(call)

    def _advance(self, call: _Waiting) -> None:
        """Submit what can go now that ``call`` is ready or cancelled."""
        if call.actor is None or call.actor.is_concurrent:
            self._submit(call)
            return
        line = self._lines.get(call.actor.id, deque())
        while line and not (line[0].missing and line[0].run[1] in self._waiting):
            self._submit(line.popleft())
        if not line:
            self._lines.pop(call.actor.id, None)

    def _submit(self, call: _Waiting) -> None:
        kind, task_id, target, arguments, dependencies, *rest = call.run
        if self._waiting.pop(task_id, None):
            values = [(key, self._node.values[handle.id]) for key, handle in dependencies]
            ids = [*ids_in(arguments), *(one for _, value in values for one in ids_in(value))]
            run = kind, task_id, target, arguments, values, *rest
            self._node.to_hub((messages.SUBMIT, run, call.terms, call.actor and call.actor.id), ids)


def own(node: Node, ref: Any) -> Handle:
    """Return a ref, having checked that it belongs to this runtime."""
    if getattr(ref, "node", None) is not node:
        raise ObjectLostError(f"{ref} belongs to a runtime that has been shut down.")
    return ref  # type: ignore[no-any-return]


def _prepare(options: Options) -> tuple[Terms, Any]:
    # A process that has used a GPU keeps its memory, so by default it is not used again.
    max_calls = options.given.get("max_calls", int("GPU" in dict(options.demand)))
    retriable = options.retry_exceptions
    options.prepared = (
        Terms(options.label, options.demand, options.retries, max_calls),
        retriable if isinstance(retriable, bool) else cloudpickle.dumps(tuple(retriable)),
    )
    return options.prepared  # type: ignore[no-any-return]
