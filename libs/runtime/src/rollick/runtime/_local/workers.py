"""The hub's worker processes, and the tasks that it has given them."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from rollick.runtime._link import Link, Message
from rollick.runtime._local import messages
from rollick.runtime._local.calls import Terms, done_with
from rollick.runtime._local.handles import Handle
from rollick.runtime._local.ids import HUB, OWNER_MASK
from rollick.runtime._local.node import Ids, Node
from rollick.runtime._local.packing import Payload
from rollick.runtime._local.resources import Demand
from rollick.runtime.process import start_python

# Beyond this many unanswered messages a worker is busy anyway, so the next ones go in batches.
_PROMPT_TASKS = 4


class Task:
    """A call from when the hub gets it until it is over. It keeps its arguments in use."""

    __slots__ = (
        "actor",
        "handles",
        "ids",
        "is_cancelled",
        "retries",
        "run",
        "terms",
        "worker",
        "yielded",
    )

    def __init__(self, run: Message, terms: Terms, ids: Ids, handles: Any, actor: Any) -> None:
        self.run, self.terms, self.ids, self.handles, self.actor = run, terms, ids, handles, actor
        self.retries, self.yielded, self.is_cancelled = terms.retries, 0, False
        self.worker: Worker | None = None

    def use_retry(self) -> bool:
        """Count one more attempt, if it may have one."""
        if self.is_cancelled or not self.retries:
            return False
        self.retries -= self.retries > 0
        return True


class Worker:
    """A worker process.

    Attributes:
        tasks: What it has been sent and has not finished, oldest first.
        demand: The resources that it holds, ``gpus`` among them.
        takes_more: Whether quick tasks may queue behind those that it has.
    """

    link: Link

    def __init__(self, number: int, process: Any) -> None:
        self.number, self.process = number, process
        self.tasks: dict[int, Task] = {}
        self.demand: Demand = ()
        self.gpus: list[str] = []
        self.actor: Any = None
        self.definitions: set[int] = set()
        self.calls: Counter[int] = Counter()
        self.is_blocked = self.is_retired = self.is_recalled = self.takes_more = False


class Workers:
    """Starts workers, and carries messages to them and to the driver.

    Attributes:
        alive: The workers, by node number.
        tasks: Every task that is not over, by id.
    """

    def __init__(
        self,
        node: Node,
        on_message: Callable[[Worker, Message, Ids], None],
        on_death: Callable[[Worker], None],
    ) -> None:
        self.alive: dict[int, Worker] = {}
        self.tasks: dict[int, Task] = {}
        self._node, self._on_message, self._on_death = node, on_message, on_death
        self._numbers = count(1)
        self._definitions: dict[int, tuple[Message, list[Handle]]] = {}

    def start(self) -> Worker:
        """Start a worker. It can be sent messages at once."""
        node, number = self._node, next(self._numbers)
        process, connection = start_python(
            "rollick.runtime._local.worker:main",
            node.store.capacity,
            number,
            node.session,
            files=node.store.files,
            # As in Ray: a thread pool in each worker would only fight over the cores.
            environment={"OMP_NUM_THREADS": "1"},
        )
        worker = self.alive[number] = Worker(number, process)
        on_message = partial(node.receive, number, partial(self._on_message, worker))
        worker.link = Link(connection, on_message, partial(self._on_death, worker))
        node.loop.add(worker.link)
        return worker

    def kill(self, worker: Worker) -> None:
        """End a worker now. Its last messages and its death are handled before this returns."""
        worker.process.stop()
        self._node.loop.remove(worker.link)

    def send(self, number: int, message: Message, ids: Ids = ()) -> None:
        """Send a message to a node, unless it has died."""
        node = self._node
        if number == HUB:
            node.loop.chores.append((self._deliver, (message, ids, ids and node.hold_all(ids))))
        elif worker := self.alive.get(number):
            node.transmit(worker.link, number, message, ids)

    def define(self, message: Message, ids: Ids) -> None:
        """Keep a function or class, for workers that will need it."""
        self._definitions.setdefault(message[1], (message, self._node.hold_all(ids)))

    def assign(self, worker: Worker, task: Task) -> None:
        """Send a task to a worker, after its function if that is new there."""
        node, target = self._node, task.run[2]
        if type(target) is int and target not in worker.definitions:
            worker.definitions.add(target)
            definition, handles = self._definitions[target]
            node.transmit(
                worker.link, worker.number, definition, [one.id for one in handles], False
            )
        worker.tasks[task.run[1]], task.worker = task, worker
        node.transmit(
            worker.link, worker.number, task.run, task.ids, len(worker.tasks) <= _PROMPT_TASKS
        )

    def finish(self, done: Message, ids: Ids = ()) -> None:
        """Pass a task's results to its owner, and forget it."""
        del self.tasks[done[1]]
        self.send(done[1] & OWNER_MASK, done, ids)

    def fail(self, task: Task, error: Payload) -> None:
        """Finish a task with an error."""
        task.is_cancelled = True  # So that a queue that still holds it passes over it.
        self.finish(done_with(task.run, error))

    def announce_death(self, worker: Worker) -> None:
        """Tell every node that a worker is gone."""
        for number in (HUB, *self.alive):
            self.send(number, (messages.DIED, worker.number))

    def _deliver(self, parcel: tuple[Message, Ids, object]) -> None:
        self._node.handlers[parcel[0][0]](parcel[0], parcel[1])
