"""Gives tasks, and actors that need a process, to workers as resources allow."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from rollick.runtime._local import messages
from rollick.runtime._local.calls import CANCELLED
from rollick.runtime._local.ids import HUB, OWNER_MASK
from rollick.runtime._local.loop import Loop
from rollick.runtime._local.packing import pack_error
from rollick.runtime._local.resources import Demand, Resources
from rollick.runtime._local.workers import Task, Worker, Workers
from rollick.runtime.exceptions import TaskUnschedulableError, WorkerCrashedError

# A round trip takes longer than a quick task does, so such tasks queue at a worker, this deep.
# They are recalled if it blocks, or if they could start elsewhere.
_DEPTH = 256

_SPARE_IDLE_SECONDS = 2.0


class Scheduler:
    """The queues, and the pool of workers that run tasks.

    Args:
        workers: The processes.
        resources: What there is to share out.
        loop: For timers.
        size: How many idle workers to keep, and how many may be starting up at once.
    """

    place_actor: Callable[[Task, Worker], None]

    def __init__(self, workers: Workers, resources: Resources, loop: Loop, size: int) -> None:
        self._workers, self._resources, self._loop, self._size = workers, resources, loop, size
        # Tasks that tasks wait for go first, which keeps down the number of blocked processes.
        self._queues: dict[tuple[bool, Demand], deque[Task]] = defaultdict(deque)
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._starting: set[Worker] = set()
        self._quick: set[int] = set()
        self._is_due = self._is_trimming = False

    def warm_up(self) -> None:
        """Start a worker before it is needed."""
        self._idle.append(self._start_worker())

    def submit(self, task: Task, *, again: bool = False) -> None:
        """Queue a task, at the front if it has been queued before."""
        demand = task.terms.demand
        queue = self._queues[task.run[1] & OWNER_MASK == HUB, demand]
        if queue:
            (queue.appendleft if again else queue.append)(task)
        elif shortfall := self._resources.shortfall(demand):
            error = TaskUnschedulableError(f"{task.terms.label} {shortfall}.")
            self._workers.fail(task, pack_error(error))
        else:
            queue.append(task)
            self._drain(queue, demand)

    def on_done(self, worker: Worker, task: Task, verdict: int) -> None:
        """Note how long a task took, and free its worker if it has no more."""
        target = task.run[2]
        if verdict == messages.QUICK:
            self._quick.add(target)
        else:
            self._quick.discard(target)
            worker.takes_more = False
        if task.terms.max_calls:
            worker.calls[target] += 1
            worker.is_retired = worker.calls[target] >= task.terms.max_calls
        self._review(worker)

    def on_returned(self, worker: Worker, task_ids: Iterable[int]) -> None:
        """Take back tasks that a worker has not started. Its first such message is its hello."""
        self._starting.discard(worker)
        self._requeue([worker.tasks.pop(task_id) for task_id in task_ids])
        self._review(worker)

    def on_blocked(self, worker: Worker, is_blocked: bool) -> None:
        """Lend a waiting task's CPUs to others, or take them back even if that overbooks."""
        if worker in self._busy and worker.is_blocked != is_blocked:
            worker.is_blocked, worker.takes_more = is_blocked, False
            if is_blocked:
                self._resources.give_back(_cpus(worker.demand), ())
                self._recall(worker)
                self._schedule()
            else:
                self._resources.take(_cpus(worker.demand))

    def on_death(self, worker: Worker, status: int) -> None:
        """Free what a dead worker held, and retry or fail its tasks."""
        self._starting.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        self._release(worker)
        tasks = [] if worker.actor else list(worker.tasks.values())
        # Results are sent one by one, so only the oldest task can have started.
        if tasks and not tasks[0].use_retry():
            task = tasks.pop(0)
            error = WorkerCrashedError(f"The worker that ran {task.terms.label} died ({status=}).")
            self._workers.fail(task, pack_error(error))
        self._requeue(tasks)
        self._schedule()

    def _requeue(self, tasks: list[Task]) -> None:
        for task in reversed(tasks):
            task.worker = None
            if task.is_cancelled:
                self._workers.fail(task, CANCELLED)
            else:
                self._queues[task.run[1] & OWNER_MASK == HUB, task.terms.demand].appendleft(task)

    def _review(self, worker: Worker) -> None:
        if not worker.tasks and worker in self._busy:
            self._release(worker)
            if worker.is_retired:
                self._workers.send(worker.number, (messages.RETIRE,))
            else:
                self._rest(worker)
        self._schedule()

    def _schedule(self) -> None:
        """Dispatch once the messages that have arrived together are all handled."""
        if not self._is_due and (self._busy or any(self._queues.values())):
            self._is_due = True
            self._loop.chores.append((self._dispatch, None))

    def _dispatch(self, _none: None) -> None:
        self._is_due = False
        for (_, demand), queue in sorted(item for item in self._queues.items() if item[1]):
            self._drain(queue, demand)
        for worker in self._busy:
            if len(worker.tasks) > 1 and self._resources.fits(worker.demand):
                self._recall(worker)

    def _drain(self, queue: deque[Task], demand: Demand) -> None:
        while queue:
            task = queue[0]
            if task.is_cancelled:
                queue.popleft()
            elif not self._resources.fits(demand):
                self._stack_up(queue, demand)
                return
            elif worker := self._find_worker(task):
                self._place(queue.popleft(), worker)
            else:
                return

    def _find_worker(self, task: Task) -> Worker | None:
        idle = self._idle
        # An actor's death must not take others' objects with it, and CUDA picks its devices once.
        if task.actor or any(name == "GPU" for name, _ in task.terms.demand):
            if unused := next((worker for worker in idle if not worker.definitions), None):
                idle.remove(unused)
                return unused
        elif idle:
            return idle.pop()
        return self._start_worker() if len(self._starting) < self._size else None

    def _place(self, task: Task, worker: Worker) -> None:
        worker.demand = task.terms.demand
        worker.gpus = self._resources.take(worker.demand)
        if worker.gpus:
            self._workers.send(worker.number, (messages.ASSIGN, worker.gpus))
        if task.actor:
            self.place_actor(task, worker)
            return
        self._busy.add(worker)
        worker.is_recalled, worker.takes_more = False, self._is_stackable(task)
        self._workers.assign(worker, task)

    def _stack_up(self, queue: deque[Task], demand: Demand) -> None:
        for worker in self._busy:
            # Topped up only when half empty, so that tasks travel in batches.
            if worker.takes_more and worker.demand == demand and len(worker.tasks) <= _DEPTH // 2:
                while queue and len(worker.tasks) < _DEPTH and self._is_stackable(queue[0]):
                    self._workers.assign(worker, queue.popleft())

    def _is_stackable(self, task: Task) -> bool:
        return task.run[2] in self._quick and not (
            task.terms.max_calls or task.actor or task.is_cancelled
        )

    def _recall(self, worker: Worker) -> None:
        if len(worker.tasks) > 1 and not worker.is_recalled:
            worker.is_recalled, worker.takes_more = True, False
            self._workers.send(worker.number, (messages.RECALL,))

    def _release(self, worker: Worker) -> None:
        if worker.is_blocked:
            self._resources.take(_cpus(worker.demand))
        self._resources.give_back(worker.demand, worker.gpus)
        worker.is_retired |= bool(worker.gpus)
        worker.demand, worker.is_blocked = (), False
        self._busy.discard(worker)

    def _start_worker(self) -> Worker:
        worker = self._workers.start()
        self._starting.add(worker)
        return worker

    def _rest(self, worker: Worker) -> None:
        self._idle.append(worker)
        if len(self._idle) > self._size and not self._is_trimming:
            self._is_trimming = True
            self._loop.call_later(_SPARE_IDLE_SECONDS, self._trim)

    def _trim(self) -> None:
        """Retire the extra workers that were started while tasks were blocked."""
        self._is_trimming = False
        while len(self._idle) > self._size:
            worker = self._idle.pop(0)
            worker.is_retired = True
            self._workers.send(worker.number, (messages.RETIRE,))


def _cpus(demand: Demand) -> Demand:
    return tuple(part for part in demand if part[0] == "CPU")
