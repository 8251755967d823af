"""The hub's record of actors: their names, their queued calls, their deaths and restarts."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from rollick.runtime._local import messages
from rollick.runtime._local.ids import owner_of
from rollick.runtime._local.loop import Loop
from rollick.runtime._local.packing import Payload, pack_error
from rollick.runtime._local.resources import Demand, Resources
from rollick.runtime._local.scheduler import Scheduler
from rollick.runtime._local.workers import Task, Worker, Workers
from rollick.runtime.exceptions import (
    ActorDiedError,
    ActorUnavailableError,
    TaskUnschedulableError,
)

_SECONDS_TO_SHUT_DOWN = 30
_GONE = pack_error(ActorDiedError("The actor has ended: no handle to it was left."))


class Actor:
    """One actor, through all its restarts."""

    def __init__(
        self, actor_id: int, label: str, options: Mapping[str, Any], methods: bytes
    ) -> None:
        self.id, self.label, self.options, self.methods = actor_id, label, options, methods
        self.restarts = options.get("max_restarts", 0)
        self.name: tuple[str | None, str] | None = None
        self.constructor: Task | None = None
        self.worker: Worker | None = None
        self.queue: deque[Task] = deque()
        self.is_released = False
        self.death: Payload = None


class Actors:
    """Every actor that is alive, or that someone may still call."""

    def __init__(
        self,
        workers: Workers,
        scheduler: Scheduler,
        resources: Resources,
        loop: Loop,
        namespace: str | None,
    ) -> None:
        self.by_id: dict[int, Actor] = {}
        self._workers, self._scheduler, self._resources = workers, scheduler, resources
        self._loop, self._namespace = loop, namespace
        self._by_name: dict[tuple[str | None, str], Actor] = {}
        scheduler.place_actor = self._place

    def create(
        self, actor_id: int, label: str, demand: Demand, options: Mapping[str, Any], methods: bytes
    ) -> int:
        """Register an actor and return its id, or that of the one to use in its place."""
        if shortfall := self._resources.shortfall(demand):
            raise TaskUnschedulableError(f"{label} {shortfall}.")
        actor = Actor(actor_id, label, options, methods)
        if "name" in options:
            actor.name = options.get("namespace", self._namespace), options["name"]
            namesake = self._by_name.setdefault(actor.name, actor)
            if namesake is not actor and options.get("get_if_exists"):
                return namesake.id
            if namesake is not actor:
                raise ValueError(f"The name '{options['name']}' is taken by another actor.")
        self.by_id[actor_id] = actor
        return actor_id

    def find(self, name: str, namespace: str | None) -> tuple[int, str, bytes, bool]:
        """Return a named actor's id, class name and methods, and whether it is concurrent."""
        actor = self._by_name.get((namespace or self._namespace, name))
        if actor is None:
            raise ValueError(f"There is no actor called '{name}'.")
        return actor.id, actor.label, actor.methods, actor.options["max_concurrency"] > 1

    def submit(self, task: Task) -> None:
        """Pass on a call or a constructor, or hold it until there is a process."""
        actor: Actor | None = task.actor
        if actor is None or actor.death:
            self._workers.fail(task, actor.death if actor else _GONE)
        elif type(task.run[2]) is int:
            actor.constructor = task
            self._scheduler.submit(task)
        elif actor.worker:
            self._workers.assign(actor.worker, task)
        else:
            task.worker = None
            actor.queue.append(task)

    def on_done(self, actor: Actor) -> None:
        """End an actor that nobody can call any more, once it has no work."""
        worker = actor.worker
        if actor.is_released and worker and not worker.tasks and not actor.death:
            self._bury(actor, _GONE)
            self._workers.send(worker.number, (messages.RETIRE,))
            self._loop.call_later(_SECONDS_TO_SHUT_DOWN, lambda: self._workers.kill(worker))

    def release(self, actor_id: int) -> None:
        """Note that the last handle has gone."""
        if actor := self.by_id.get(actor_id):
            actor.is_released = True
            self._forget_name(actor)
            if actor.death or not (
                actor.worker or any(not one.is_cancelled for one in actor.queue)
            ):
                self._bury(actor, _GONE)
            self.on_done(actor)

    def retire_idle(self) -> list[Worker]:
        """Ask each actor that has no work to end in good order, and return their workers."""
        idle = [one for one in self.by_id.values() if one.worker and not one.worker.tasks]
        for actor in idle:
            self.release(actor.id)
        return [actor.worker for actor in idle if actor.worker]

    def kill(self, actor_id: int, no_restart: bool, reason: str) -> None:
        """End an actor's process, and with ``no_restart`` the actor."""
        actor = self.by_id.get(actor_id)
        if actor is None or actor.death:
            return
        if no_restart or not actor.restarts:
            self._bury(actor, _died(actor, reason))
        if worker := actor.worker:
            # As a chore, since the message may be one of the worker's own.
            actor.worker = None
            self._loop.chores.append((self._workers.kill, worker))

    def on_death(self, worker: Worker, status: int) -> None:
        """Restart or bury a dead worker's actor, and kill the actors that it created."""
        for child in [one for one in self.by_id.values() if owner_of(one.id) == worker.number]:
            if child.options.get("lifetime") != "detached" or child.constructor is None:
                self.kill(child.id, True, "the process that created it has died")
                self.by_id.pop(child.id, None)
        actor: Actor | None = worker.actor
        if actor is None:
            return
        actor.worker = None
        calls = [task for task in worker.tasks.values() if type(task.run[2]) is str]
        if not actor.death and not actor.restarts:
            self._bury(actor, _died(actor, f"its process ended ({status=})"))
        lost = pack_error(
            ActorUnavailableError(f"{actor.label} died in a call, and is restarting.")
        )
        for task in reversed(calls):
            if not actor.death and task.use_retry():
                task.worker = None
                actor.queue.appendleft(task)
            else:
                self._workers.fail(task, actor.death or lost)
        if not actor.death and actor.constructor:
            actor.restarts -= actor.restarts > 0
            self._scheduler.submit(actor.constructor)

    def _place(self, constructor: Task, worker: Worker) -> None:
        actor: Actor = constructor.actor
        actor.worker, worker.actor = worker, actor
        become = messages.BECOME_ACTOR, actor.id, actor.options["max_concurrency"]
        self._workers.send(worker.number, become)
        self._workers.assign(worker, constructor)
        while actor.queue:
            if not (task := actor.queue.popleft()).is_cancelled:
                self._workers.assign(worker, task)

    def _bury(self, actor: Actor, death: Payload) -> None:
        actor.death = actor.death or death
        self._forget_name(actor)
        if actor.constructor:
            actor.constructor.is_cancelled, actor.constructor = True, None
        while actor.queue:
            if not (task := actor.queue.popleft()).is_cancelled:
                self._workers.fail(task, actor.death)
        if actor.is_released:
            self.by_id.pop(actor.id, None)

    def _forget_name(self, actor: Actor) -> None:
        if actor.name and self._by_name.get(actor.name) is actor:
            del self._by_name[actor.name]


def _died(actor: Actor, reason: str) -> Payload:
    return pack_error(ActorDiedError(f"The actor {actor.label} is dead: {reason}"))
