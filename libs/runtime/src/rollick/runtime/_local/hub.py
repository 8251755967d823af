"""The part of the driver that every message passes through."""

import time
from collections.abc import Callable
from typing import Any

from rollick.runtime._link import Message
from rollick.runtime._local import messages
from rollick.runtime._local.actors import Actors
from rollick.runtime._local.calls import CANCELLED
from rollick.runtime._local.ids import HUB, owner_of
from rollick.runtime._local.node import Ids, Node
from rollick.runtime._local.pipes import Switchboard
from rollick.runtime._local.resources import Resources
from rollick.runtime._local.scheduler import Scheduler
from rollick.runtime._local.store import Allocator, Block
from rollick.runtime._local.workers import Task, Worker, Workers

_SECONDS_TO_TIDY_UP = 5


class Hub:
    """Hands each message to the scheduler, the actors' records or another node.

    A message that carries ids is lent to the hub and lent on. The hub has then asked to borrow
    them before it reports the sender's death, so that death cannot free them on their way.
    """

    def __init__(self, node: Node, resources: Resources, size: int, namespace: str | None) -> None:
        self._node, self._allocator = node, Allocator(node.store)
        self._workers = Workers(node, self.handle, self._on_death)
        self._scheduler = Scheduler(self._workers, resources, node.loop, size)
        self._actors = Actors(self._workers, self._scheduler, resources, node.loop, namespace)
        self._pipes = Switchboard(node, self._workers.send)
        self._handlers: dict[int, Callable[[Any, Message, Ids], None]] = {
            messages.SUBMIT: self._on_submit,
            messages.DONE: self._on_done,
            messages.YIELDED: self._on_yielded,
            messages.RETURNED: self._on_returned,
            messages.PIPED: lambda _, message, ids: self._pipes.forward(message, ids),
            messages.NEW_PIPE: lambda _, message, ids: self._pipes.create(message[1]),
            messages.CLOSE_PIPE: lambda _, message, ids: self._pipes.close(message[1]),
            messages.ROUTE: lambda _, message, ids: self._workers.send(message[1], message[2], ids),
            messages.DEFINE: lambda _, message, ids: self._workers.define(message, ids),
            messages.CANCEL: lambda _, message, ids: self._cancel(*message[1:]),
            messages.KILL: lambda _, message, ids: self._actors.kill(*message[1:]),
            messages.RELEASE: lambda _, message, ids: self._actors.release(message[1]),
            messages.BLOCKED: lambda worker, message, _: self._scheduler.on_blocked(
                worker, message[1]
            ),
        }
        node.questions |= {
            "allocate": self._allocate,
            "census": self._census,
            "create_actor": self._actors.create,
            "find_actor": self._actors.find,
            "open_pipe": self._pipes.open,
            "resources": resources.describe,
        }
        self._scheduler.warm_up()

    def handle(self, worker: Worker | None, message: Message, ids: Ids) -> None:
        """Act on a message from a worker, or from the driver."""
        self._handlers[message[0]](worker, message, ids)

    def retire_actors(self) -> None:
        """Give idle actors a moment to tidy up. Do not hold the lock."""
        with self._node.loop:
            numbers = {worker.number for worker in self._actors.retire_idle()}
        deadline = time.monotonic() + _SECONDS_TO_TIDY_UP
        self._node.loop.run_until(lambda: numbers.isdisjoint(self._workers.alive), deadline)

    def stop_workers(self) -> None:
        """Kill every worker."""
        for worker in self._workers.alive.values():
            worker.process.stop()

    def _on_submit(self, _: object, message: Message, ids: Ids) -> None:
        _, run, terms, actor_id = message
        actor = actor_id and self._actors.by_id.get(actor_id)
        task = Task(run, terms, ids, ids and self._node.hold_all(ids), actor)
        # A constructor belongs to its actor, which may run it many times.
        if not actor or type(run[2]) is str or actor.death:
            self._workers.tasks[run[1]] = task
        if actor_id:
            self._actors.submit(task)
        else:
            self._scheduler.submit(task)

    def _on_done(self, worker: Worker, message: Message, ids: Ids) -> None:
        task, verdict = worker.tasks.pop(message[1]), message[3]
        if verdict == messages.RETRIABLE and task.use_retry():
            task.worker = None
            if task.actor:
                self._actors.submit(task)
            else:
                self._scheduler.submit(task, again=True)
        elif message[1] in self._workers.tasks:
            self._workers.finish(message, ids)
        if task.actor is None:
            self._scheduler.on_done(worker, task, verdict)
        elif task.actor.is_released:
            self._actors.on_done(task.actor)

    def _on_yielded(self, worker: Worker, message: Message, ids: Ids) -> None:
        task = worker.tasks[message[1]]
        if message[2] == task.yielded:  # A retry yields the earlier items again.
            task.yielded += 1
            self._workers.send(owner_of(message[1]), message, ids)

    def _on_returned(self, worker: Worker, message: Message, _: Ids) -> None:
        self._scheduler.on_returned(worker, message[1])
        if worker.actor:
            self._actors.on_done(worker.actor)

    def _cancel(self, task_id: int, force: bool, recursive: bool) -> None:
        task = self._workers.tasks.get(task_id)
        if task is None:
            return
        if (worker := task.worker) is None:
            self._workers.fail(task, CANCELLED)
            return
        task.is_cancelled = True
        if force and not task.actor and next(iter(worker.tasks)) == task_id:
            self._node.loop.chores.append((self._workers.kill, worker))
        else:
            self._workers.send(worker.number, (messages.INTERRUPT, task_id, recursive))

    def _on_death(self, worker: Worker) -> None:
        # Its socket closes a moment before it can be reaped, which is when its status is known.
        worker.process.wait(0.05)
        status = worker.process.stop()
        del self._workers.alive[worker.number]
        self._workers.announce_death(worker)
        self._pipes.node_died(worker.number)
        self._scheduler.on_death(worker, status)
        self._actors.on_death(worker, status)
        if not worker.is_retired or status:
            for task_id, task in list(self._workers.tasks.items()):
                if owner_of(task_id) == worker.number and not task.actor:
                    self._cancel(task_id, True, True)

    def _allocate(self, size: int) -> Block:
        node = self._node
        block = self._allocator.allocate(node.new_id(), size)
        node.on_unused[block.id] = self._allocator.free
        node.create(block.id)  # This use ends once the answer, which makes another, is sent.
        return block

    def _census(self) -> tuple[Any, ...]:
        names = {HUB: "driver"}
        for number, worker in self._workers.alive.items():
            names[number] = (
                f"{worker.actor.label if worker.actor else 'worker'} {worker.process.pid}"
            )
        actors = {actor.id: actor.label for actor in self._actors.by_id.values()}
        return names, dict(self._allocator.blocks), actors, self._node.store.capacity
