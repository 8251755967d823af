"""The back end's interface, as the driver and every worker offer it."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, islice, pairwise
from typing import Any

import cloudpickle

from rollick.runtime._backend import Args, Backend, Definition, Kwargs, Methods
from rollick.runtime._local import messages, summary
from rollick.runtime._local.calls import ActorToken, Caller, own
from rollick.runtime._local.handles import Handle
from rollick.runtime._local.ids import HUB, OWNER_MASK
from rollick.runtime._local.node import Node
from rollick.runtime._local.packing import is_error
from rollick.runtime._local.pipes import LocalFrozen, OpenEnds
from rollick.runtime._options import Options
from rollick.runtime._refs import Connection, Frozen, ObjectRef
from rollick.runtime.exceptions import ActorDiedError, GetTimeoutError


class LocalBackend(Backend):
    """Runs calls through a node."""

    def __init__(self, node: Node) -> None:
        self.node, self.caller = node, Caller(node, self._block)
        self._ends = OpenEnds(node)
        self.gpus: list[Any] = []
        node.questions["objects"] = lambda: summary.objects_of(node)

    def submit(self, function: Definition, args: Args, kwargs: Kwargs, options: Options) -> Any:
        """Start a task."""
        packed = self.caller.pack_arguments(args, kwargs, options.label)
        return self.caller.start(self._exported(function, options), packed, options, None)

    def create_actor(
        self, cls: Definition, args: Args, kwargs: Kwargs, options: Options, methods: Methods
    ) -> ActorToken:
        """Register an actor, and send its constructor as its first call."""
        node, given = self.node, options.given
        # Whatever can fail does so before the name is taken.
        key = self._exported(cls, options)
        packed = self.caller.pack_arguments(args, kwargs, options.label)
        described = cloudpickle.dumps(methods) if "name" in given else b""
        actor_id = node.new_id()
        found = node.ask(
            HUB, "create_actor", actor_id, options.label, options.demand, given, described
        )
        token = ActorToken(found, node.session, given["max_concurrency"] > 1)
        if found == actor_id:
            if given.get("lifetime") != "detached":
                with node.loop:
                    token.handle = node.create(actor_id)
                    node.on_unused[actor_id] = lambda _: node.to_hub(
                        (messages.RELEASE, actor_id), ()
                    )
            self.caller.start(key, packed, options, token)
        return token

    def call(self, actor: Any, method: str, args: Args, kwargs: Kwargs, options: Options) -> Any:
        """Call an actor's method."""
        if actor.session != self.node.session:
            raise ActorDiedError("The actor belongs to a runtime that has been shut down.")
        packed = self.caller.pack_arguments(args, kwargs, options.label)
        return self.caller.start(method, packed, options, actor)

    def find_actor(self, name: str, namespace: str | None) -> tuple[Any, str, Methods]:
        """Return a named actor."""
        actor_id, label, methods, is_concurrent = self.node.ask(HUB, "find_actor", name, namespace)
        return (
            ActorToken(actor_id, self.node.session, is_concurrent),
            label,
            cloudpickle.loads(methods),
        )

    def kill(self, actor: Any, no_restart: bool) -> None:
        """End an actor's process."""
        if actor.session == self.node.session:
            with self.node.loop:
                self.node.to_hub((messages.KILL, actor.id, no_restart, "it was killed"), ())

    def exit_actor(self) -> None:
        """Refuse: only an actor's own back end can."""
        raise TypeError("exit_actor was called outside an actor.")

    def put(self, value: Any) -> ObjectRef[Any]:
        """Store a value."""
        node = self.node
        payload, _handles = node.pack(value)
        with node.loop:
            ref = node.create(node.new_id())
            node.settle(ref.id, payload)
        return ref

    def get(self, refs: Sequence[Any], timeout: float | None) -> list[Any]:
        """Wait until every ref has a value or one has an error."""
        node, values = self.node, self.node.values
        ids = [
            ref.id if type(ref) is Handle and ref.node is node else own(node, ref).id
            for ref in refs
        ]
        if not all(map(values.__contains__, ids)):
            self._gather(ids, len(ids), timeout, until_error=True)
        with node.loop:
            payloads = [values[one] for one in ids if one in values]
            # Held while they are unpickled, in case another thread frees them.
            nested = [one for payload in payloads if type(payload) is tuple for one in payload[2]]
            _handles = nested and node.hold_all(nested)
        if len(payloads) < len(ids):
            node.unpack(next(filter(is_error, payloads), None))
            raise GetTimeoutError(f"get timed out after {timeout} s.")
        return [node.unpack(payload) if type(payload) is tuple else payload for payload in payloads]

    def wait(
        self, refs: list[Any], count: int, timeout: float | None, fetch: bool
    ) -> tuple[list[Any], list[Any]]:
        """Split refs into at most ``count`` that are ready, and the rest."""
        node, values = self.node, self.node.values
        ids = [
            ref.id if type(ref) is Handle and ref.node is node else own(node, ref).id
            for ref in refs
        ]
        if len(set(ids)) < len(ids):
            raise ValueError("wait takes distinct refs, but was given one twice.")
        ready = list(islice(compress(range(len(ids)), map(values.__contains__, ids)), count))
        if len(ready) < count:
            self._gather(ids, count, timeout, until_error=False)
            ready = list(islice(compress(range(len(ids)), map(values.__contains__, ids)), count))
        rest = []
        for after, before in pairwise([-1, *ready, len(refs)]):
            rest += refs[after + 1 : before]
        return [refs[index] for index in ready], rest

    def cancel(self, ref: Any, force: bool, recursive: bool) -> None:
        """Cancel the task behind a ref."""
        with self.node.loop:
            self.caller.cancel(own(self.node, ref).id, force, recursive)
            self.node.loop.announce_change()

    def free(self, refs: Sequence[Any]) -> None:
        """Drop values although refs to them exist."""
        with self.node.loop:
            for ref in refs:
                self.node.free(own(self.node, ref).id)
            self.node.loop.announce_change()

    def resources(self, *, available: bool) -> dict[str, float]:
        """Return all resources, or those that are not in use."""
        return self.node.ask(HUB, "resources", available)  # type: ignore[no-any-return]

    def gpu_ids(self) -> list[Any]:
        """Return the GPUs given to this process."""
        return self.gpus

    def memory_summary(self) -> str:
        """Describe the objects that exist."""
        return summary.describe(self.node)

    def make_pipe(self) -> tuple[Any, Any]:
        """Return a token for each end of a new pipe."""
        return self._ends.make()

    def open_pipe(self, token: Any, on_arrival: Callable[[], object]) -> Connection:
        """Bind an end to this process."""
        return self._ends.open(own(self.node, token), on_arrival)

    def wait_for_pipes(self, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait until an arrival makes a condition hold."""
        self._block(condition, timeout)
        return bool(condition())

    def freeze(self, value: Any) -> Frozen:
        """Return a snapshot of a value."""
        return LocalFrozen(*self.node.pack(value))

    def _exported(self, definition: Definition, options: Options) -> int:
        if definition.exported[0] is not self:
            definition.exported = self, self.caller.export(definition, options.label)
        return definition.exported[1]  # type: ignore[no-any-return]

    def _gather(
        self, ids: list[int], count: int, timeout: float | None, *, until_error: bool
    ) -> None:
        """Wait until ``count`` of the ids have values, at a constant cost for each that arrives."""
        node, values = self.node, self.node.values
        if len(ids) == 1 and ids[0] & OWNER_MASK == node.number:
            self._block(partial(values.__contains__, ids[0]), timeout)
            return

        def note(object_id: int) -> None:
            if object_id in missing:
                missing.remove(object_id)
                if until_error and is_error(values[object_id]):
                    missing.clear()

        with node.loop:
            missing = {one for one in ids if one not in values}
            if until_error and any(is_error(values.get(one)) for one in ids):
                return
            for object_id in missing:
                node.fetch(object_id)
            node.watchers.append(note)
        try:
            self._block(lambda: len(missing) <= len(ids) - count, timeout)
        finally:
            with node.loop:
                node.watchers.remove(note)

    def _block(self, is_done: Callable[[], object], timeout: float | None) -> None:
        self.node.loop.run_until(is_done, None if timeout is None else time.monotonic() + timeout)
