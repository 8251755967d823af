"""Ids, which are integers that name their owner.

From the lowest bits up: the owner's node number, which of a task's results it is, and a counter.
A task has the id of its first result.
"""

HUB = 0

OWNER_MASK = (1 << 24) - 1
NEXT_RESULT = 1 << 24
NEXT_TASK = 1 << 40


def owner_of(object_id: int) -> int:
    """Return the node that created an id."""
    return object_id & OWNER_MASK


def task_of(object_id: int) -> int:
    """Return the id of the task that makes an object."""
    return object_id & ~(NEXT_TASK - NEXT_RESULT)
